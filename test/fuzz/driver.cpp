// libFuzzer's entry points, for whichever target this is linked with.

#include "target.hpp"

#include <cstdlib>
#include <fstream>
#include <iostream>

namespace tde::fuzz {

void require(bool holds, const char* claim)
{
    if (!holds) {
        std::cerr << "ERROR: not true: " << claim << '\n';
        std::abort();
    }
}

void require_proper(const Error& error)
{
    require(error.cause() != Cause::internal, "bad input is not an internal error");
    require(std::ranges::all_of(std::string_view(error.what()),
                                [](char c) { return c >= ' ' && c <= '~'; }),
            "a message is printable ASCII");
}

} // namespace tde::fuzz

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/)
{
    if (const char* folder = std::getenv("SEED_FOLDER")) {
        int number = 0;
        for (const tde::fuzz::Seed& seed : tde::fuzz::seeds())
            std::ofstream(folder + ("/seed-" + std::to_string(++number)), std::ios::binary)
                << tde::text_of(seed.bytes);
    }
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size)
{
    tde::fuzz::Input input({data, size});
    tde::fuzz::examine(input);
    return 0;
}
