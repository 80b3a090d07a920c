#include "tdeoutput/formats/keyring.hpp"

#include "tdeoutput/core/failure.hpp"
#include "tdeoutput/core/text.hpp"
#include "tdeoutput/crypto/gcm.hpp"

#include <algorithm>
#include <openssl/crypto.h>

namespace tde {
namespace {

constexpr std::size_t hex_size = 2 * Gcm::key_size;
constexpr std::string_view heading = "# tde_heap principal keys. Back this file up: without it, "
                                     "the tables cannot be read.\n";

[[noreturn]] void throw_bad_line(std::size_t number, const char* flaw)
{
    throw Error(Cause::source_damaged, "line " + std::to_string(number) + " " + flaw);
}

Secret parse_key(std::string_view line, std::size_t number)
{
    constexpr const char* flaw = "is not 64 hexadecimal digits, a space and a name";
    if (line.find_first_of(" \t") != hex_size)
        throw_bad_line(number, flaw);
    Secret key(Gcm::key_size);
    for (std::size_t i = 0; i < hex_size; ++i) {
        const int digit = OPENSSL_hexchar2int(static_cast<unsigned char>(line[i]));
        if (digit < 0)
            throw_bad_line(number, flaw);
        key.bytes()[i / 2] |= static_cast<std::uint8_t>(i % 2 == 0 ? digit << 4 : digit);
    }
    return key;
}

// Calls `use` with each line that gives a key that name: its key, its whole text and its number.
template <typename Use>
void for_each_line_named(ConstBytes keyring, std::string_view name, const Use& use)
{
    std::string_view rest = text_of(keyring);
    for (std::size_t number = 1; !rest.empty(); ++number) {
        const std::string_view whole = rest.substr(0, std::min(rest.size(), rest.find('\n')) + 1);
        rest.remove_prefix(whole.size());
        const std::string_view line = trimmed(whole);
        if (line.find_first_of(std::string_view("\0\r", 2)) != std::string_view::npos)
            throw_bad_line(number, "is not UTF-8 text with LF or CRLF line ends");
        if (line.empty() || line.front() == '#')
            continue;

        Secret key = parse_key(line, number);
        if (trimmed(line.substr(hex_size)) == name)
            use(std::move(key), bytes_of(whole), number);
    }
}

} // namespace

std::optional<Secret> find_keyring_line(ConstBytes keyring, std::string_view name)
{
    std::optional<Secret> found;
    for_each_line_named(keyring, name, [&](Secret key, ConstBytes, std::size_t number) {
        if (found && !(*found == key))
            throw_bad_line(number, "gives a second key the same name");
        found = std::move(key);
    });
    return found;
}

std::optional<Secret> remove_keyring_lines(ConstBytes keyring, std::string_view name)
{
    Secret result(keyring.size());
    std::uint8_t* out = result.bytes().data();
    const std::uint8_t* kept = keyring.data();
    for_each_line_named(keyring, name, [&](const Secret&, ConstBytes line, std::size_t) {
        out = std::copy(kept, line.data(), out);
        kept = line.data() + line.size();
    });
    if (kept == keyring.data())
        return std::nullopt;
    out = std::copy(kept, keyring.data() + keyring.size(), out);
    result.shrink_to(out - result.bytes().data());
    return result;
}

Secret add_keyring_line(ConstBytes keyring, std::string_view name, const Secret& key)
{
    constexpr std::string_view digits = "0123456789abcdef";
    if (keyring.empty())
        keyring = bytes_of(heading);
    const bool lacks_line_end = keyring.back() != '\n';

    Secret result(keyring.size() + (lacks_line_end ? 1 : 0) + hex_size + 1 + name.size() + 1);
    auto out = std::ranges::copy(keyring, result.bytes().begin()).out;
    if (lacks_line_end)
        *out++ = '\n';
    for (const std::uint8_t byte : key.bytes().first(Gcm::key_size)) {
        *out++ = digits[byte >> 4];
        *out++ = digits[byte & 0xF];
    }
    *out++ = ' ';
    *std::ranges::copy(bytes_of(name), out).out = '\n';
    return result;
}

} // namespace tde
