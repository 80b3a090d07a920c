// A KMIP server's replies, taken as the answer to each of our requests.

#include "../target.hpp"
#include "tdeoutput/core/providers/kmip_message.hpp"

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

} // namespace

std::vector<Seed> seeds()
{
    const Buffer identifier = item(0x9407, {Buffer{'4', '2'}});
    const Buffer key = item(0x8F01, {item(0x4001, {item(0x4501, {item(0x4308, {Buffer(32)})})})});
    return {
        reply(0, item(0x7C01, {identifier, identifier})), reply(0, item(0x7C01, {identifier, key})),
        reply(0, item(0x7C01,
                      {identifier, item(0x0801, {text(0x0A07, "State"), choice(0x0B05, 2)}),
                       item(0x0801, {text(0x0A07, "Object Group"), text(0x0B07, "tde_heap_42")})})),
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
}

} // namespace tde::fuzz
