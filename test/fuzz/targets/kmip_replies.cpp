// A KMIP server's replies, taken as the answer to each of our requests.

#include "../target.hpp"
#include "tdeoutput/core/providers/kmip_message.hpp"

#include <optional>

namespace tde::fuzz {
namespace {

// `head` is the tag's last byte and the type.
Buffer item(std::uint16_t head, std::initializer_list<Buffer> parts)
{
    Buffer bytes(kmip::header_size);
    for (const Buffer& part : parts)
        bytes.insert(bytes.end(), part.begin(), part.end());
    store(bytes.data(), __builtin_bswap32(0x42000000U | head));
    store(&bytes[4], __builtin_bswap32(bytes.size() - kmip::header_size));
    bytes.resize((bytes.size() + 7) / 8 * 8);
    return bytes;
}

Buffer choice(std::uint16_t head, std::uint8_t value)
{
    return item(head, {Buffer{0, 0, 0, value}});
}

Buffer text(std::uint16_t head, std::string_view value)
{
    return item(head, {Buffer(value.begin(), value.end())});
}

Seed reply(std::uint8_t status, const Buffer& rest, const Buffer& message = {})
{
    return {item(0x7B01, {item(0x0F01, {choice(0x7F05, status), rest, message})})};
}

Buffer attribute(std::string_view name, const Buffer& value)
{
    return item(0x0801, {text(0x0A07, name), value});
}

// Mutations seldom keep nested lengths right, so these replies are well formed around any values.
void examine_attributes(std::uint8_t state, std::string_view group)
{
    const Buffer marked = attribute("Object Group", text(0x0B07, "tde_heap_42"));
    const Buffer other = attribute("Object Group", text(0x0B07, group));
    const Buffer payload = item(0x7C01, {other, attribute("State", choice(0x0B05, state)), marked});
    std::optional<kmip::Attributes> found;
    accepts([&] { found = kmip::parse_attributes_reply(reply(0, payload).bytes); });
    require(found.has_value() == (state >= 1 && state <= 6) &&
                (!found || (found->state == kmip::State::active) == (state == 2)),
            "only KMIP's states are taken, and only one as active");
    require(!found || found->maker == 42 || group.starts_with("tde_heap_"),
            "another group hides no mark");
}

void examine_result(std::uint8_t status, std::uint8_t reason, std::string_view words)
{
    const Buffer result = item(0x0F01, {choice(0x7F05, status), choice(0x7E05, reason),
                                        text(0x7D07, words), item(0x7C01, {text(0x9407, words)})});
    try {
        require(kmip::parse_acknowledgement(item(0x7B01, {result})) == words && status == 0,
                "only a success is an acknowledgement");
    } catch (const kmip::Refusal& refusal) {
        require_proper(refusal);
        require(status != 0 && refusal.reason() == kmip::Reason{reason},
                "a refusal keeps its reason");
    }
}

} // namespace

std::vector<Seed> seeds()
{
    const Buffer identifier = item(0x9407, {Buffer{'4', '2'}});
    const Buffer key = item(0x8F01, {item(0x4001, {item(0x4501, {item(0x4308, {Buffer(32)})})})});
    return {reply(0, item(0x7C01, {identifier, identifier})),
            reply(0, item(0x7C01, {identifier, key})),
            reply(0, item(0x7C01, {identifier, attribute("State", choice(0x0B05, 2)),
                                   attribute("Object Group", text(0x0B07, "tde_heap_42"))})),
            reply(1, choice(0x7E05, 12), text(0x7D07, "Could not locate object"))};
}

void examine(Input& input)
{
    const Buffer bytes = input.rest();
    if (bytes.size() >= kmip::header_size)
        accepts([&] { kmip::reply_size(bytes); });
    accepts([&] {
        for (const std::string& identifier : kmip::parse_locate_reply(bytes))
            kmip::get_request(identifier);
    });
    accepts([&] {
        require(text_of(bytes).find(text_of(kmip::parse_get_reply(bytes).bytes())) !=
                    std::string_view::npos,
                "a key comes from the reply");
    });
    accepts([&] { kmip::parse_attributes_reply(bytes); });
    accepts([&] { kmip::parse_acknowledgement(bytes); });

    Input values(bytes);
    const std::uint8_t code = values.byte();
    const std::uint8_t reason = values.byte();
    const Buffer words = values.rest();
    examine_attributes(code, text_of(words));
    examine_result(code, reason, text_of(words));
}

} // namespace tde::fuzz
