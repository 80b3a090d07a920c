// A wrapped key's way: in base64, as a command's output, and as the locator of a key record.

#include "../target.hpp"
#include "tdeoutput/core/formats/key_record.hpp"
#include "tdeoutput/core/providers/base64.hpp"
#include "tdeoutput/core/providers/key_exposure.hpp"

#include <bitset>

namespace tde::fuzz {
namespace {

constexpr std::string_view alphabet =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

std::optional<Buffer> model_base64(std::string_view text)
{
    if (text.empty() || text.size() > 88 || text.size() % 4 != 0)
        return std::nullopt;
    for (int padding = 0; padding < 2 && text.ends_with('='); ++padding)
        text.remove_suffix(1);
    std::string bits;
    for (const char letter : text) {
        if (alphabet.find(letter) == std::string_view::npos)
            return std::nullopt;
        bits += std::bitset<6>(alphabet.find(letter)).to_string();
    }
    Buffer bytes;
    for (std::size_t at = 0; at + 8 <= bits.size(); at += 8)
        bytes.push_back(std::bitset<8>(bits, at, 8).to_ulong());
    return bytes;
}

void examine_base64(const Buffer& bytes)
{
    const std::optional<Secret> key = from_base64(text_of(bytes));
    require((key ? std::optional(copy_of(key->bytes())) : std::nullopt) ==
                model_base64(text_of(bytes)),
            "base64 reads as in the model");
    require(bytes.empty() || bytes.size() > 66 ||
                model_base64(text_of(to_base64(bytes).bytes())) == bytes,
            "what we encode, the model decodes");
}

// As the tools for it print it, in lines.
Buffer encoded(const Secret& key, std::uint8_t style)
{
    if (style % 4 == 0)
        return copy_of(key.bytes());
    std::string text;
    if (style % 4 == 1)
        text = text_of(to_base64(key.bytes()).bytes());
    else
        for (const std::uint8_t byte : key.bytes())
            for (const int digit : {byte / 16, byte % 16})
                text += static_cast<char>(digit < 10 ? '0' + digit
                                                     : (style % 4 == 2 ? 'a' : 'A') + digit - 10);
    const std::size_t line_size = style / 4 + 1;
    for (std::size_t at = line_size; at < text.size(); at += line_size + 3)
        text.insert(at, " \r\n");
    return copy_of(bytes_of(text));
}

void examine_output(Buffer output, std::size_t place, std::uint8_t style)
{
    // Drawn anew, so that the fuzzer cannot learn it from comparisons.
    const Secret key = Secret::random(Gcm::key_size);
    output.resize(std::min(output.size(), KeyRecord::max_locator_size));
    require(!shows_key(output, key), "an output without the key passes");
    const Buffer shown = encoded(key, style);
    output.insert(output.begin() + place % (output.size() + 1), shown.begin(), shown.end());
    require(shows_key(output, key), "an output that only encodes the key does not");
}

// A process keeps each locator for good, so these differ only in size.
Buffer row_with(std::size_t locator_size, std::string_view name)
{
    const Secret key(Buffer(Gcm::key_size, 7));
    const KeyRecord record = KeyRecord::wrap(42, key, {0, 7}, ProviderType{4}, name, key,
                                             std::string(locator_size, 'w'));
    return Seed().rest(record.bytes()).rest(bytes_of(record.locator())).bytes;
}

void examine_row(Buffer row, std::size_t locator_size, std::size_t place, std::uint8_t change)
{
    const std::optional<KeyRecord> record = KeyRecord::parse(row);
    require(record && record->locator() == std::string(locator_size, 'w'),
            "a row gives its locator back");
    const std::size_t record_size = row.size() - locator_size;
    place %= row.size();
    require(KeyRecord::parse(copy_of(ConstBytes(row).first(place))).has_value() ==
                (place == record_size),
            "a row that is cut short is refused, unless it is the record alone");

    row[place] ^= change;
    const std::optional<KeyRecord> changed = KeyRecord::parse(row);
    const std::size_t fingerprint_at = record_size - (locator_size > 0 ? 8 : 0);
    require(!changed || change == 0 || place < fingerprint_at, "a changed locator is refused");
}

} // namespace

std::vector<Seed> seeds()
{
    const auto seed = [](std::uint16_t locator_size, std::uint16_t place, std::string_view text) {
        return Seed().number(locator_size).number(place).byte(61).rest(bytes_of(text));
    };
    return {seed(0, 2, "Zm9vYg=="), seed(40, 125, "Zm9vYmE="),
            seed(KeyRecord::max_locator_size, 900, std::string(88, '/'))};
}

void examine(Input& input)
{
    const std::size_t locator_size = input.number() % (KeyRecord::max_locator_size + 2);
    const std::size_t place = input.number();
    const std::uint8_t change = input.byte();
    const Buffer bytes = input.rest();
    examine_base64(bytes);
    examine_output(bytes, place, change);
    if (Buffer row; accepts([&] { row = row_with(locator_size, text_of(bytes)); }))
        examine_row(row, locator_size, place, change);
}

} // namespace tde::fuzz
