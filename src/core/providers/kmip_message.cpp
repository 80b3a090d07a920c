#include "tdeoutput/core/providers/kmip_message.hpp"

#include "tdeoutput/core/providers/key_source.hpp"

#include <algorithm>

namespace tde::kmip {
namespace {

// All tags start with 0x4200.
enum class Tag : std::uint8_t {
    attribute = 0x08,
    attribute_name = 0x0A,
    attribute_value = 0x0B,
    batch_count = 0x0D,
    batch_item = 0x0F,
    algorithm = 0x28,
    key_length = 0x2A,
    key = 0x3F,
    key_block = 0x40,
    key_format = 0x42,
    key_material = 0x43,
    key_value = 0x45,
    name_type = 0x54,
    name_value = 0x55,
    object_type = 0x57,
    operation = 0x5C,
    version = 0x69,
    version_major = 0x6A,
    version_minor = 0x6B,
    request_header = 0x77,
    request = 0x78,
    request_payload = 0x79,
    reply = 0x7B,
    reply_payload = 0x7C,
    result_message = 0x7D,
    result_reason = 0x7E,
    result_status = 0x7F,
    revocation_reason = 0x81,
    revocation_code = 0x82,
    symmetric_key = 0x8F,
    template_attribute = 0x91,
    identifier = 0x94,
};

enum Type : std::uint8_t { structure = 1, integer = 2, enumeration = 5, text = 7, bytes = 8 };
enum Operation : std::uint8_t {
    register_object = 3,
    locate = 8,
    get = 10,
    get_attributes = 11,
    activate = 18,
    revoke = 19,
    destroy = 20,
};

constexpr std::uint32_t symmetric_key_type = 2;

constexpr std::uint32_t head_of(Tag tag, Type type)
{
    return 0x42000000U | static_cast<std::uint32_t>(tag) << 8 | type;
}

std::uint32_t big_endian_at(const std::uint8_t* from)
{
    return __builtin_bswap32(load<std::uint32_t>(from));
}

// Items are Secrets throughout, because one of them is a key.
Secret item(Tag tag, Type type, ConstBytes value)
{
    Secret result(header_size + align_up(value.size(), 8));
    store(result.bytes().data(), __builtin_bswap32(head_of(tag, type)));
    store(&result.bytes()[4], __builtin_bswap32(static_cast<std::uint32_t>(value.size())));
    std::ranges::copy(value, result.bytes().data() + header_size);
    return result;
}

Secret number(Tag tag, Type type, std::uint32_t value)
{
    const std::uint32_t encoded = __builtin_bswap32(value);
    return item(tag, type, bytes_at(&encoded, sizeof encoded));
}

template <typename... Members>
Secret group(Tag tag, const Members&... members)
{
    Secret content((members.bytes().size() + ...));
    std::uint8_t* out = content.bytes().data();
    ((out = std::ranges::copy(members.bytes(), out).out), ...);
    return item(tag, structure, content.bytes());
}

Secret attribute(std::string_view name, const Secret& value)
{
    return group(Tag::attribute, item(Tag::attribute_name, text, bytes_of(name)), value);
}

Secret name_attribute(std::string_view name)
{
    constexpr std::uint32_t uninterpreted_text = 1;
    return attribute("Name",
                     group(Tag::attribute_value, item(Tag::name_value, text, bytes_of(name)),
                           number(Tag::name_type, enumeration, uninterpreted_text)));
}

template <typename... Members>
Secret request(Operation operation, const Members&... payload)
{
    return group(Tag::request,
                 group(Tag::request_header,
                       group(Tag::version, number(Tag::version_major, integer, 1),
                             number(Tag::version_minor, integer, 0)),
                       number(Tag::batch_count, integer, 1)),
                 group(Tag::batch_item, number(Tag::operation, enumeration, operation),
                       group(Tag::request_payload, payload...)));
}

[[noreturn]] void throw_malformed()
{
    throw Error(Cause::service_malformed, "sent a reply that is not the expected KMIP message");
}

// The values of those members of a structure that have this tag and type.
std::vector<ConstBytes> all(ConstBytes members, Tag tag, Type type)
{
    std::vector<ConstBytes> values;
    while (!members.empty()) {
        if (members.size() < header_size)
            throw_malformed();
        const std::size_t size = big_endian_at(&members[4]);
        if (align_up(size, 8) > members.size() - header_size)
            throw_malformed();
        if (big_endian_at(members.data()) == head_of(tag, type))
            values.push_back(members.subspan(header_size, size));
        members = members.subspan(header_size + align_up(size, 8));
    }
    return values;
}

ConstBytes one(ConstBytes members, Tag tag, Type type = structure)
{
    const std::vector<ConstBytes> values = all(members, tag, type);
    if (values.size() != 1 || (type == enumeration && values[0].size() != 4))
        throw_malformed();
    return values[0];
}

std::uint32_t choice(ConstBytes members, Tag tag)
{
    return big_endian_at(one(members, tag, enumeration).data());
}

Cause cause_of(Reason reason)
{
    if (reason == Reason::not_authenticated || reason == Reason::permission_denied)
        return Cause::service_refused;
    return reason == Reason::not_a_plain_key ? Cause::service_malformed
                                             : Cause::service_unavailable;
}

State state_of(std::uint32_t code)
{
    using enum State;
    // The last is "destroyed compromised".
    constexpr std::array states{pre_active, active, deactivated, compromised, destroyed, destroyed};
    if (code < 1 || code > states.size())
        throw_malformed();
    return states[code - 1];
}

// The members of the reply's payload, which may be left out when it has none.
ConstBytes payload_of(ConstBytes reply)
{
    const ConstBytes result = one(one(reply, Tag::reply), Tag::batch_item);
    if (choice(result, Tag::result_status) != 0) {
        constexpr std::size_t max_message_size = 300;
        const std::uint32_t reason = choice(result, Tag::result_reason);
        std::string detail = cause_of(Reason{reason}) == Cause::service_refused
                                 ? "denied the client certificate this operation"
                                 : "failed with KMIP result reason " + std::to_string(reason);
        if (const auto messages = all(result, Tag::result_message, text); !messages.empty())
            detail += ": " + in_quotes(text_of(messages[0]).substr(0, max_message_size));
        throw Refusal(Reason{reason}, detail);
    }
    const std::vector<ConstBytes> payloads = all(result, Tag::reply_payload, structure);
    return payloads.empty() ? ConstBytes() : payloads[0];
}

} // namespace

Refusal::Refusal(Reason reason, const std::string& detail)
    : Error(cause_of(reason), detail), reason_(reason)
{
}

std::size_t reply_size(ConstBytes header)
{
    if (big_endian_at(header.data()) != head_of(Tag::reply, structure))
        throw_malformed();
    return header_size + big_endian_at(&header[4]);
}

Secret locate_request(std::string_view name)
{
    return request(
        locate,
        attribute("Object Type", number(Tag::attribute_value, enumeration, symmetric_key_type)),
        name_attribute(name));
}

Secret get_request(std::string_view identifier)
{
    return request(get, item(Tag::identifier, text, bytes_of(identifier)));
}

Secret register_request(std::string_view name, const Secret& key, std::string_view object_group)
{
    constexpr std::uint32_t raw_format = 1;
    constexpr std::uint32_t aes = 3;
    constexpr std::uint32_t encrypt_and_decrypt = 0x0C;
    const Secret mark =
        object_group.empty()
            ? Secret(0)
            : attribute("Object Group", item(Tag::attribute_value, text, bytes_of(object_group)));
    return request(register_object, number(Tag::object_type, enumeration, symmetric_key_type),
                   group(Tag::template_attribute, name_attribute(name), mark,
                         attribute("Cryptographic Usage Mask",
                                   number(Tag::attribute_value, integer, encrypt_and_decrypt))),
                   group(Tag::symmetric_key,
                         group(Tag::key_block, number(Tag::key_format, enumeration, raw_format),
                               group(Tag::key_value, item(Tag::key_material, bytes, key.bytes())),
                               number(Tag::algorithm, enumeration, aes),
                               number(Tag::key_length, integer, 8 * key.bytes().size()))));
}

Secret attributes_request(std::string_view identifier)
{
    return request(get_attributes, item(Tag::identifier, text, bytes_of(identifier)),
                   item(Tag::attribute_name, text, bytes_of("State")),
                   item(Tag::attribute_name, text, bytes_of("Object Group")));
}

Secret activate_request(std::string_view identifier)
{
    return request(activate, item(Tag::identifier, text, bytes_of(identifier)));
}

Secret revoke_request(std::string_view identifier)
{
    constexpr std::uint32_t cessation_of_operation = 6;
    return request(revoke, item(Tag::identifier, text, bytes_of(identifier)),
                   group(Tag::revocation_reason,
                         number(Tag::revocation_code, enumeration, cessation_of_operation)));
}

Secret destroy_request(std::string_view identifier)
{
    return request(destroy, item(Tag::identifier, text, bytes_of(identifier)));
}

std::vector<std::string> parse_locate_reply(ConstBytes reply)
{
    std::vector<std::string> identifiers;
    for (const ConstBytes identifier : all(payload_of(reply), Tag::identifier, text))
        identifiers.emplace_back(text_of(identifier));
    return identifiers;
}

Secret parse_get_reply(ConstBytes reply)
{
    const ConstBytes block = one(one(payload_of(reply), Tag::symmetric_key), Tag::key_block);
    const std::vector<ConstBytes> values = all(block, Tag::key_value, structure);
    if (values.empty())
        throw Refusal(Reason::not_a_plain_key, "sent a key that is wrapped");
    // The transparent format puts the bytes one level down.
    const std::vector<ConstBytes> transparent = all(values[0], Tag::key_material, structure);
    return Secret(transparent.empty() ? one(values[0], Tag::key_material, bytes)
                                      : one(transparent[0], Tag::key, bytes));
}

Attributes parse_attributes_reply(ConstBytes reply)
{
    std::optional<State> state;
    std::uint64_t maker = 0;
    for (const ConstBytes found : all(payload_of(reply), Tag::attribute, structure)) {
        const std::string_view name = text_of(one(found, Tag::attribute_name, text));
        if (name == "State")
            state = state_of(choice(found, Tag::attribute_value));
        else if (name == "Object Group" && maker == 0)
            maker = cluster_of(text_of(one(found, Tag::attribute_value, text)));
    }
    if (!state)
        throw_malformed();
    return {*state, maker};
}

std::string parse_acknowledgement(ConstBytes reply)
{
    return std::string(text_of(one(payload_of(reply), Tag::identifier, text)));
}

} // namespace tde::kmip
