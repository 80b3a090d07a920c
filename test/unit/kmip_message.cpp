#include "tdeoutput/core/providers/kmip_message.hpp"

#include "support.hpp"

#include <iomanip>

using namespace tde;
using namespace tde::test;

namespace {

// In hex, like `value`. `head` is the tag's last byte and the type.
std::string item(const std::string& head, const std::string& value)
{
    std::ostringstream text;
    text << "4200" << head << std::hex << std::setw(8) << std::setfill('0') << value.size() / 2
         << value << std::string((16 - value.size() % 16) % 16, '0');
    return text.str();
}

Buffer reply(const std::string& result)
{
    const std::string header = item("7a01", item("0d02", "00000001"));
    return hex(item("7b01", header + item("0f01", result)));
}

Buffer success(const std::string& payload)
{
    return reply(item("7f05", "00000000") + item("7c01", payload));
}

Buffer reply_with_key_value(const std::string& value)
{
    return success(item("9407", "31") +
                   item("8f01", item("4001", item("4205", "00000001") + value)));
}

Buffer reply_with_key()
{
    return reply_with_key_value(item("4501", item("4308", "0100ff")));
}

std::optional<Cause> cause_of_getting(const Buffer& reply)
{
    return cause_of([&] { kmip::parse_get_reply(reply); });
}

} // namespace

TEST_CASE("a KMIP request has the bytes of version 1.0")
{
    CHECK(copy_of(kmip::get_request("42").bytes()) ==
          hex("42007801 00000070  42007701 00000038  42006901 00000020"
              "42006a02 00000004 00000001 00000000  42006b02 00000004 00000000 00000000"
              "42000d02 00000004 00000001 00000000"
              "42000f01 00000028  42005c05 00000004 0000000a 00000000"
              "42007901 00000010  42009407 00000002 34320000 00000000"));
}

TEST_CASE("the KMIP requests that manage a key have their operations and payloads")
{
    const auto ends_with = [](const Secret& request, const std::string& operation,
                              const std::string& rest) {
        const Buffer batch =
            hex(item("0f01", item("5c05", operation) + item("7901", item("9407", "3432") + rest)));
        return text_of(request.bytes()).ends_with(text_of(batch));
    };
    CHECK(ends_with(kmip::attributes_request("42"), "0000000b",
                    item("0a07", "5374617465") + item("0a07", "4f626a6563742047726f7570")));
    CHECK(ends_with(kmip::activate_request("42"), "00000012", ""));
    CHECK(
        ends_with(kmip::revoke_request("42"), "00000013", item("8101", item("8205", "00000006"))));
    CHECK(ends_with(kmip::destroy_request("42"), "00000014", ""));
}

TEST_CASE("a KMIP key's state says whether it may wrap, and whether it is gone")
{
    using enum kmip::State;
    const auto [code, state] = GENERATE(table<std::string, kmip::State>({{"1", pre_active},
                                                                         {"2", active},
                                                                         {"3", deactivated},
                                                                         {"4", compromised},
                                                                         {"5", destroyed},
                                                                         {"6", destroyed}}));
    const std::string attribute = item("0a07", "5374617465") + item("0b05", "0000000" + code);
    CHECK(
        kmip::parse_attributes_reply(success(item("9407", "31") + item("0801", attribute))).state ==
        state);
    CHECK(cause_of([] { kmip::parse_attributes_reply(success(item("9407", "31"))); }) ==
          Cause::service_malformed);
}

TEST_CASE("KMIP replies give their size, identifiers and key")
{
    const Buffer whole = reply_with_key();
    CHECK(kmip::reply_size(whole) == whole.size());
    CHECK(copy_of(kmip::parse_get_reply(whole).bytes()) == hex("0100ff"));
    const std::string transparent = item("4501", item("4301", item("3f08", "0100ff")));
    CHECK(copy_of(kmip::parse_get_reply(reply_with_key_value(transparent)).bytes()) ==
          hex("0100ff"));
    CHECK(kmip::parse_locate_reply(success(item("9407", "31") + item("9407", "3233"))) ==
          std::vector<std::string>{"1", "23"});
    CHECK(kmip::parse_locate_reply(success("")).empty());
    CHECK(kmip::parse_locate_reply(reply(item("7f05", "00000000"))).empty());
    CHECK_NOTHROW(kmip::parse_acknowledgement(success(item("9407", "31"))));
}

TEST_CASE("a KMIP failure is never an absent key")
{
    const auto [reason, cause] =
        GENERATE(table<std::string, Cause>({{"00000001", Cause::service_unavailable},
                                            {"00000003", Cause::service_refused},
                                            {"0000000c", Cause::service_refused}}));
    const Buffer failure = reply(item("7f05", "00000001") + item("7e05", reason));
    CHECK(cause_of([&] { kmip::parse_locate_reply(failure); }) == cause);
    CHECK(cause_of([&] { kmip::parse_acknowledgement(failure); }) == cause);
    CHECK(cause_of_getting(failure) == cause);
}

TEST_CASE("a KMIP reply of another shape is malformed")
{
    const std::string material = item("4308", "01");
    for (const Buffer& other : {reply(""), reply(item("7f05", "00")), success(""),
                                reply_with_key_value(item("4508", "01")), // a wrapped key
                                reply_with_key_value(item("4501", material + material))})
        CHECK(cause_of_getting(other) == Cause::service_malformed);

    CHECK(cause_of([] { kmip::parse_acknowledgement(success("")); }) == Cause::service_malformed);
    CHECK(cause_of([] { kmip::reply_size(hex("42007801 00000000")); }) == Cause::service_malformed);
}

TEST_CASE("a damaged KMIP reply is malformed, or has a key from within it")
{
    const Buffer whole = reply_with_key();
    for (std::size_t at = 0; at < whole.size(); ++at) {
        CHECK(cause_of_getting(copy_of(ConstBytes(whole).first(at))) == Cause::service_malformed);
        for (int bit = 0; bit < 8; ++bit) {
            Buffer damaged = whole;
            damaged[at] ^= 1 << bit;
            std::size_t size = 0;
            const auto cause =
                cause_of([&] { size = kmip::parse_get_reply(damaged).bytes().size(); });
            REQUIRE((cause ? cause == Cause::service_malformed : size <= 8));
        }
    }
}
