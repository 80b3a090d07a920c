// libFuzzer's entry points, for whichever target this is linked with.

#include "target.hpp"

#include <csignal>
#include <cstdlib>
#include <ctime>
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

namespace {

// libFuzzer's own limit is in wall time, which says little where cores are shared. It ends in good
// order on this signal.
void stop_after_cpu_seconds(std::time_t seconds)
{
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGUSR1;
    const itimerspec limit{{}, {seconds, 0}};
    timer_t timer{};
    require(timer_create(CLOCK_PROCESS_CPUTIME_ID, &event, &timer) == 0 &&
                timer_settime(timer, 0, &limit, nullptr) == 0,
            "the limit on CPU time is set");
}

} // namespace
} // namespace tde::fuzz

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/)
{
    if (const char* folder = std::getenv("SEED_FOLDER")) {
        int number = 0;
        for (const tde::fuzz::Seed& seed : tde::fuzz::seeds())
            std::ofstream(folder + ("/seed-" + std::to_string(++number)), std::ios::binary)
                << tde::text_of(seed.bytes);
    }
    if (const char* seconds = std::getenv("CPU_SECONDS"))
        tde::fuzz::stop_after_cpu_seconds(std::stol(seconds));
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size)
{
    tde::fuzz::Input input({data, size});
    tde::fuzz::examine(input);
    return 0;
}
