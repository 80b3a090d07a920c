# The stand-in for pg_tde. Only the test harness installs it, into its private copy of a server.
MODULE_big = pg_tde
MODULEDIR = extension
DATA = $(wildcard *.control *.sql)
GLUE_SOURCES = $(wildcard *.cpp)
SERVER_HEADER = server.hpp

TOP = ../..
include $(TOP)/scripts/lib/library.mk
