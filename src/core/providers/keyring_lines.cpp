#include "tdeoutput/core/providers/keyring_lines.hpp"

#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/base/text.hpp"
#include "tdeoutput/core/crypto/gcm.hpp"

#include <algorithm>
#include <openssl/crypto.h>

namespace tde {
namespace {

constexpr std::size_t hex_size = 2 * Gcm::key_size;
constexpr std::string_view heading = "# tde_heap principal keys. Back this file up: without it, "
                                     "the tables cannot be read.\n";

struct Flaw {
    std::size_t line_number;
    const char* what;

    [[noreturn]] void raise() const
    {
        throw Error(Cause::source_damaged, "line " + std::to_string(line_number) + " " + what);
    }
};

std::optional<Secret> parse_key(std::string_view line)
{
    if (line.find_first_of(" \t") != hex_size)
        return std::nullopt;
    Secret key(Gcm::key_size);
    for (std::size_t i = 0; i < hex_size; ++i) {
        const int digit = OPENSSL_hexchar2int(static_cast<unsigned char>(line[i]));
        if (digit < 0)
            return std::nullopt;
        key.bytes()[i / 2] |= static_cast<std::uint8_t>(i % 2 == 0 ? digit << 4 : digit);
    }
    return key;
}

// Calls `use` with the key and the whole text of each line that gives a key that name. Returns what
// is wrong with the first line that is not understood.
template <typename Use>
std::optional<Flaw> for_each_line_named(ConstBytes keyring, std::string_view name, const Use& use)
{
    std::optional<Flaw> flaw;
    std::string_view rest = text_of(keyring);
    for (std::size_t number = 1; !rest.empty(); ++number) {
        const std::string_view whole = rest.substr(0, std::min(rest.size(), rest.find('\n')) + 1);
        rest.remove_prefix(whole.size());
        const std::string_view line = trimmed(whole);
        if (line.find_first_of(std::string_view("\0\r", 2)) != std::string_view::npos) {
            flaw = flaw.value_or(Flaw{number, "is not UTF-8 text with LF or CRLF line ends"});
            continue;
        }
        if (line.empty() || line.front() == '#')
            continue;

        if (std::optional<Secret> key = parse_key(line); !key)
            flaw = flaw.value_or(Flaw{number, "is not 64 hexadecimal digits, a space and a name"});
        else if (trimmed(line.substr(hex_size)) == name)
            use(std::move(*key), bytes_of(whole));
    }
    return flaw;
}

} // namespace

std::vector<Secret> find_keyring_lines(ConstBytes keyring, std::string_view name)
{
    std::vector<Secret> found;
    const std::optional<Flaw> flaw =
        for_each_line_named(keyring, name, [&](Secret key, ConstBytes) {
            if (std::find(found.begin(), found.end(), key) == found.end())
                found.push_back(std::move(key));
        });
    if (found.empty() && flaw)
        flaw->raise();
    return found;
}

std::optional<Secret> remove_keyring_lines(ConstBytes keyring, std::string_view name)
{
    Secret result(keyring.size());
    std::uint8_t* out = result.bytes().data();
    const std::uint8_t* kept = keyring.data();
    const std::optional<Flaw> flaw =
        for_each_line_named(keyring, name, [&](const Secret&, ConstBytes line) {
            out = std::copy(kept, line.data(), out);
            kept = line.data() + line.size();
        });
    if (flaw)
        flaw->raise();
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
