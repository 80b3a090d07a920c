// What the unit tests share.
#pragma once

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/base/flaw.hpp"
#include "tdeoutput/core/crypto/secret.hpp"

#include <catch2/catch.hpp>
#include <filesystem>
#include <fstream>
#include <optional>
#include <random>
#include <unistd.h>
#include <vector>

namespace tde::test {

using Buffer = std::vector<std::uint8_t>;

// Spaces are ignored.
inline Buffer hex(std::string digits)
{
    std::erase(digits, ' ');
    Buffer bytes;
    for (std::size_t i = 0; i < digits.size(); i += 2)
        bytes.push_back(static_cast<std::uint8_t>(std::stoi(digits.substr(i, 2), nullptr, 16)));
    return bytes;
}

inline Buffer copy_of(ConstBytes bytes)
{
    return {bytes.begin(), bytes.end()};
}

template <typename T>
T required(std::optional<T> value)
{
    if (!value)
        throw std::logic_error("a value is missing");
    return std::move(*value);
}

// The same numbers on every run, unless --rng-seed asks for others.
class Random {
public:
    std::size_t below(std::size_t limit) { return engine_() % limit; }
    Buffer bytes(std::size_t size)
    {
        Buffer result(size);
        for (std::uint8_t& byte : result)
            byte = static_cast<std::uint8_t>(engine_());
        return result;
    }

private:
    std::mt19937_64 engine_{Catch::rngSeed()};
};

// Nothing if `body` succeeds.
template <typename Body>
std::optional<Cause> cause_of(const Body& body)
{
    Failure failure{};
    return attempt(failure, body) ? std::nullopt : std::optional(failure.cause);
}

// Empty if there is none.
inline std::string flaw_text(Flaw flaw)
{
    return flaw != nullptr ? flaw : "";
}

class Folder {
public:
    Folder() : path_(std::filesystem::temp_directory_path() / "tdeoutput-unit-XXXXXX")
    {
        REQUIRE(mkdtemp(path_.data()) != nullptr);
    }
    Folder(const Folder&) = delete;
    Folder& operator=(const Folder&) = delete;
    Folder(Folder&&) = delete;
    Folder& operator=(Folder&&) = delete;
    ~Folder()
    {
        std::error_code ignored;
        std::filesystem::remove_all(path_, ignored);
    }

    [[nodiscard]] const std::string& path() const { return path_; }
    [[nodiscard]] std::string operator/(const std::string& name) const
    {
        return path_ + "/" + name;
    }
    void write(const std::string& name, ConstBytes content) const
    {
        std::ofstream(*this / name, std::ios::binary) << text_of(content);
    }

private:
    std::string path_;
};

} // namespace tde::test
