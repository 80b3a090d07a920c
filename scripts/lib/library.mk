# Builds a C++ library with PGXS. The including file sets TOP (the checkout), MODULE_big,
# GLUE_SOURCES, the SERVER_HEADER that they share and, for code that needs none, CORE_SOURCES.

PG_CONFIG ?= pg_config
CXXFLAGS ?= -O2 -g

PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(PGXS),)
$(error could not run "$(PG_CONFIG)": install the server's development files or set PG_CONFIG)
endif

# PGXS replaces the compilers and flags with those that built the server, which may be absent here.
USER_CC := $(CC)
USER_CXX := $(CXX)
USER_CXXFLAGS := $(CXXFLAGS)

CORE_FLAGS := -std=c++20 -fPIC -fvisibility=hidden -fvisibility-inlines-hidden \
	-Wall -Wextra $(if $(filter 1,$(WERROR)),-Werror) -I$(TOP)/include $(CPPFLAGS) $(CXXFLAGS)

# The server's inline functions rely on the first two flags. Version 15 leaves PGDLLEXPORT empty.
GLUE_FLAGS := $(CORE_FLAGS) -fno-strict-aliasing -fwrapv \
	'-DPGDLLEXPORT=__attribute__((visibility("default")))' \
	-isystem $(shell $(PG_CONFIG) --includedir-server) \
	-idirafter $(shell $(PG_CONFIG) --includedir) -idirafter $(TOP)/include/compat

# Folders are named by a checksum of all that shapes their objects, so builds never mix.
checksum = $(firstword $(shell { $(1); } | cksum))
CORE_DIR := obj/core-$(call checksum,echo $(CXX) $(CORE_FLAGS))
GLUE_DIR := obj/glue-$(call checksum,echo $(CXX) $(GLUE_FLAGS); $(PG_CONFIG))

CORE_OBJS = $(CORE_SOURCES:%.cpp=$(CORE_DIR)/%.o)
OBJS = $(CORE_OBJS) $(GLUE_SOURCES:%.cpp=$(GLUE_DIR)/%.o)
LIBRARIES = -lcrypto -lcurl
EXPORTS = $(TOP)/scripts/lib/exports.map
SHLIB_LINK = -Wl,--version-script=$(EXPORTS) $(LIBRARIES)
EXTRA_CLEAN += obj

override with_llvm = no
include $(PGXS)

CC := $(USER_CC)
CXX := $(USER_CXX)
COMPILER = $(CXX) $(USER_CXXFLAGS)

$(CORE_DIR)/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(CORE_FLAGS) -MD -MP -c -o $@ $<

# Reading the server's and the C++ library's headers would take most of each file's time.
PRECOMPILED = $(GLUE_DIR)/precompiled.hpp

$(PRECOMPILED).gch:
	@mkdir -p $(@D)
	@echo '#include "$(SERVER_HEADER)"' >$(PRECOMPILED)
	$(CXX) $(GLUE_FLAGS) -I. -MD -MP -x c++-header -c -o $@ $(PRECOMPILED)

$(GLUE_DIR)/%.o: %.cpp $(PRECOMPILED).gch
	@mkdir -p $(@D)
	$(CXX) $(GLUE_FLAGS) -I. -include $(PRECOMPILED) -MD -MP -c -o $@ $<

-include $(OBJS:.o=.d) $(PRECOMPILED).d

# Every server's library has the same name, so it is linked again when the object list changes.
$(shlib): obj/linked $(EXPORTS)
obj/linked: FORCE
	@mkdir -p $(@D)
	@echo $(OBJS) | cmp -s - $@ || echo $(OBJS) >$@

.PHONY: FORCE
