// Runs a shell command that takes or gives a key.
#pragma once

#include "tdeoutput/core/crypto/secret.hpp"
#include "tdeoutput/core/io/call_limits.hpp"

namespace tde {

struct ShellCommand {
    std::string title; // for messages, which never show the line: it may hold a password
    std::string line;
    std::string variable; // NAME=value, for its environment
    ConstBytes input;     // at most PIPE_BUF bytes
    std::size_t max_output_size;
};

// Returns its standard output, which is not empty. A failure is thrown with the end of its standard
// error. When a limit ends the command, its whole process group is killed.
Secret run_shell_command(const ShellCommand& command, const CallLimits& limits);

} // namespace tde
