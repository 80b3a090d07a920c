# Builds each file of targets/ into a libFuzzer program. scripts/fuzz calls this from the checkout.

CLANG = clang++-19
SANITIZERS = address,undefined
# The library's assertions find a stray index that stays within its allocation.
FLAGS = -std=c++20 -O1 -gline-tables-only -Wall -Wextra $(if $(filter 1,$(WERROR)),-Werror) \
	-Iinclude -D_GLIBCXX_ASSERTIONS -fno-sanitize-recover=all

CORE = $(patsubst %.cpp,obj/fuzz/%.o,$(wildcard src/core/*/*.cpp src/*/core/*.cpp) test/fuzz/driver.cpp)

obj/fuzz/bin/%: obj/fuzz/test/fuzz/targets/%.o $(CORE)
	@mkdir -p $(@D)
	$(CLANG) -fsanitize=fuzzer,$(SANITIZERS) -o $@ $^ -lcrypto -lcurl

obj/fuzz/%.o: %.cpp test/fuzz/Makefile
	@mkdir -p $(@D)
	$(CLANG) $(FLAGS) -fsanitize=fuzzer-no-link,$(SANITIZERS) -MD -MP -c -o $@ $<

.SECONDARY:
-include $(wildcard obj/fuzz/src/*/*/*.d obj/fuzz/test/fuzz/*.d obj/fuzz/test/fuzz/*/*.d)
