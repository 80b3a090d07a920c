# Each of these goals is a script. Most install what they need, so they must work where there is no
# pg_config yet. scripts/installcheck says why it replaces the rule of PGXS.
SCRIPTED_GOALS = bench deb demo dist fuzz installcheck lint rpm soak test test-assertions \
	test-install test-integration test-oldest test-sanitized

ifneq ($(filter $(SCRIPTED_GOALS),$(MAKECMDGOALS)),)

.NOTPARALLEL:
.PHONY: $(MAKECMDGOALS)
$(filter $(SCRIPTED_GOALS),$(MAKECMDGOALS)):
	@scripts/$@
$(filter-out $(SCRIPTED_GOALS),$(MAKECMDGOALS)):
	@$(MAKE) $@

else

MODULE_big = tdeoutput
MODULEDIR = extension
DATA = $(wildcard extension/*.control extension/*.sql)
EXTRA_CLEAN = log test/pg_tde/obj test/pg_tde/pg_tde.so

CORE_SOURCES = $(wildcard src/core/*/*.cpp src/*/core/*.cpp)
GLUE_SOURCES = $(filter-out $(CORE_SOURCES),$(wildcard src/*.cpp src/*/*.cpp src/*/*/*.cpp))

SERVER_HEADER = tdeoutput/pg/server.hpp
TOP = .
include scripts/lib/library.mk

MINIMUMS = $(CORE_DIR)/src/core/base/minimums.o
$(filter-out $(MINIMUMS),$(OBJS)) $(PRECOMPILED).gch: | $(MINIMUMS)

UNIT_OBJS = $(patsubst %.cpp,$(CORE_DIR)/%.o,$(wildcard test/unit/*.cpp))
-include $(UNIT_OBJS:.o=.d)

# Optimizing Catch2's macros takes far longer than running the tests.
$(UNIT_OBJS): CORE_FLAGS += -O0

$(CORE_DIR)/unit-tests: $(UNIT_OBJS) $(CORE_OBJS)
	$(COMPILER) -o $@ $^ $(LIBRARIES)

.PHONY: unit-tests tidy-flags
unit-tests: $(CORE_DIR)/unit-tests
	$<

tidy-flags:
	@printf '%s\n' $(GLUE_FLAGS)

endif
