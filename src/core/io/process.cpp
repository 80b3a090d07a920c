#include "tdeoutput/core/io/process.hpp"

#include "tdeoutput/core/base/text.hpp"
#include "tdeoutput/core/io/files.hpp"

#include <csignal>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace tde {
namespace {

[[noreturn]] void throw_unstarted(const ShellCommand& command, int code)
{
    throw_errno(Cause::service_unavailable, "start", command.title, code);
}

class Pipe {
public:
    explicit Pipe(const ShellCommand& command)
    {
        std::array<int, 2> ends{};
        if (pipe2(ends.data(), O_CLOEXEC) != 0)
            throw_unstarted(command, errno);
        reader_.emplace(ends[0]);
        writer_.emplace(ends[1]);
    }

    // -1 once it is closed, which poll() passes over.
    [[nodiscard]] int reader() const { return reader_ ? reader_->number() : -1; }
    [[nodiscard]] int writer() const { return writer_ ? writer_->number() : -1; }
    void close_writer() { writer_.reset(); }

    // Whatever is there by now, as far as it fits.
    std::size_t read_some(Bytes room)
    {
        pollfd readable{reader(), POLLIN, 0};
        if (room.empty() || poll(&readable, 1, 0) <= 0)
            return 0;
        const ssize_t count = read(reader(), room.data(), room.size());
        if (count == 0)
            reader_.reset();
        return std::max<ssize_t>(count, 0);
    }

private:
    std::optional<FileDescriptor> reader_;
    std::optional<FileDescriptor> writer_;
};

std::vector<char*> environment_with(const std::string& variable)
{
    const std::string prefix = variable.substr(0, variable.find('=') + 1);
    std::vector<char*> all{const_cast<char*>(variable.c_str())};
    for (char** entry = environ; *entry != nullptr; ++entry)
        if (!std::string_view(*entry).starts_with(prefix))
            all.push_back(*entry);
    all.push_back(nullptr);
    return all;
}

// The shell, which leads a process group. It has none of the server's files or ignored signals.
class Child {
public:
    Child(const ShellCommand& command, const std::array<int, 3>& streams)
    {
        const std::vector<char*> environment = environment_with(command.variable);
        const std::array<const char*, 4> arguments{"sh", "-c", command.line.c_str(), nullptr};
        posix_spawn_file_actions_t files;
        posix_spawn_file_actions_init(&files);
        int code = 0;
        for (int number = 0; number < std::ssize(streams) && code == 0; ++number)
            code = posix_spawn_file_actions_adddup2(&files, streams[number], number);
#if __GLIBC__ > 2 || __GLIBC_MINOR__ >= 34
        if (code == 0)
            code = posix_spawn_file_actions_addclosefrom_np(&files, std::ssize(streams));
#endif
        posix_spawnattr_t attributes;
        posix_spawnattr_init(&attributes);
        sigset_t signals;
        sigemptyset(&signals);
        posix_spawnattr_setsigmask(&attributes, &signals);
        sigfillset(&signals);
        posix_spawnattr_setsigdefault(&attributes, &signals);
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                                  POSIX_SPAWN_SETSIGDEF);
        if (code == 0)
            code = posix_spawn(&id_, "/bin/sh", &files, &attributes,
                               const_cast<char* const*>(arguments.data()), environment.data());
        posix_spawnattr_destroy(&attributes);
        posix_spawn_file_actions_destroy(&files);
        if (code != 0)
            throw_unstarted(command, code);
    }
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    Child(Child&&) = delete;
    Child& operator=(Child&&) = delete;
    ~Child()
    {
        // One that has become another user cannot be killed, and must not be waited for.
        if (!has_ended_ && kill(-id_, SIGKILL) == 0 && kill(id_, SIGKILL) == 0)
            while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
            }
    }

    bool has_ended()
    {
        has_ended_ = has_ended_ || waitpid(id_, &status_, WNOHANG) != 0;
        return has_ended_;
    }

    // Empty if it has succeeded.
    [[nodiscard]] std::string failure() const
    {
        if (!WIFEXITED(status_))
            return "was ended by signal " + std::to_string(WTERMSIG(status_));
        return status_ != 0 ? "exited with status " + std::to_string(WEXITSTATUS(status_)) : "";
    }

private:
    pid_t id_ = 0;
    int status_ = -1;
    bool has_ended_ = false;
};

// Keeps the end of standard error, where programs put their verdict.
class ErrorText {
public:
    void read_from(Pipe& pipe)
    {
        std::array<std::uint8_t, 1 << 16> piece{};
        const std::size_t count = pipe.read_some(piece);
        text_ += text_of(ConstBytes(piece).first(count));
        text_.erase(0, text_.size() - std::min(text_.size(), max_size));
    }

    [[nodiscard]] std::string as_sentence() const
    {
        std::string line(trimmed(text_));
        std::ranges::replace(line, '\n', ' ');
        return line.empty() ? "" : " It said: " + in_quotes(line) + ".";
    }

private:
    static constexpr std::size_t max_size = 800;
    std::string text_;
};

} // namespace

Secret run_shell_command(const ShellCommand& command, const CallLimits& limits)
{
    const Deadline deadline(limits);
    Pipe in(command);
    Pipe out(command);
    Pipe err(command);
    // It fits into the pipe, so a command that reads nothing costs neither a wait nor a SIGPIPE.
    if (write(in.writer(), command.input.data(), command.input.size()) != std::ssize(command.input))
        throw_unstarted(command, errno);
    in.close_writer();
    Child child(command, {in.reader(), out.writer(), err.writer()});
    out.close_writer();
    err.close_writer();

    Secret output(command.max_output_size + 1);
    std::size_t size = 0;
    ErrorText complaint;
    // The shell's exit counts, not the end of its output: an agent that it starts may keep a pipe.
    for (;;) {
        const bool has_ended = child.has_ended();
        size += out.read_some(output.bytes().subspan(size));
        complaint.read_from(err);
        if (size > command.max_output_size)
            throw Error(Cause::service_malformed, command.title + " wrote more than " +
                                                      std::to_string(command.max_output_size) +
                                                      " bytes." + complaint.as_sentence());
        if (has_ended)
            break;
        try {
            deadline.check(command.title);
        } catch (const Error& error) {
            throw Error(error.cause(), error.what() + complaint.as_sentence());
        }
        std::array<pollfd, 2> pipes{{{out.reader(), POLLIN, 0}, {err.reader(), POLLIN, 0}}};
        const bool is_ending = out.reader() < 0 && err.reader() < 0;
        limits.begin_wait();
        poll(pipes.data(), pipes.size(), is_ending ? 1 : 20);
        limits.end_wait();
    }
    if (const std::string failure = child.failure(); !failure.empty())
        throw Error(Cause::service_unavailable,
                    command.title + " " + failure + "." + complaint.as_sentence());
    // A pipeline has the status of its last command, whatever became of the others.
    if (size == 0)
        throw Error(Cause::service_unavailable,
                    command.title + " wrote nothing." + complaint.as_sentence());
    output.shrink_to(size);
    return output;
}

} // namespace tde
