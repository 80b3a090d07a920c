#include "tdeoutput/core/providers/vault_message.hpp"

#include "tdeoutput/core/base/failure.hpp"

#include <nlohmann/json.hpp>
#include <openssl/evp.h>

namespace tde::vault {
namespace {

using nlohmann::json;

// Not an object if the body is no JSON. Deep nesting is cut off, as real replies have none.
json parse(ConstBytes body)
{
    const auto is_shallow = [](int depth, json::parse_event_t, json&) { return depth < 16; };
    return json::parse(body.begin(), body.end(), is_shallow, false);
}

bool mentions(ConstBytes body, std::string_view words)
{
    return text_of(body).find(words) != std::string_view::npos;
}

[[noreturn]] void throw_for_status(long status, ConstBytes body)
{
    const std::string code = " (HTTP status " + std::to_string(status) + ")";
    if (status == 401 || status == 403)
        throw Error(Cause::service_refused,
                    "refused the token, which is wrong, expired or revoked, "
                    "or lacks a policy for this path" +
                        code);
    if (status == 503 && mentions(body, "sealed"))
        throw Error(Cause::service_unavailable, "is sealed" + code);
    if (status == 404)
        throw Error(Cause::not_configured, "has no KV version 2 engine at that mount path" + code);
    if (status == 400 && mentions(body, "HTTPS"))
        throw Error(Cause::not_configured, "expects an https:// URL" + code);
    throw Error(status >= 500 || status == 429 || status == 412 ? Cause::service_unavailable
                                                                : Cause::service_malformed,
                "did not serve the request" + code);
}

bool has_metadata(const json& reply)
{
    return reply.contains(json::json_pointer("/data/metadata"));
}

// An absent secret has an empty list of errors, and a deleted one only metadata. Any other 404,
// such as a gateway's, must not pass for a lost key.
bool says_absent(const json& reply)
{
    return reply.is_object() &&
           (reply.value("errors", json()) == json::array() || has_metadata(reply));
}

std::optional<Secret> from_base64(std::string_view text)
{
    constexpr std::size_t max_size = 88;
    const int padding = text.ends_with("==") ? 2 : static_cast<int>(text.ends_with('='));
    // OpenSSL would take blanks at either end, and padding anywhere.
    if (text.empty() || text.size() > max_size || text.size() % 4 != 0 ||
        text.find_first_of("=- \t\r\n") < text.size() - padding)
        return std::nullopt;
    Secret key(text.size());
    const int size =
        EVP_DecodeBlock(key.bytes().data(), bytes_of(text).data(), static_cast<int>(text.size()));
    if (size <= padding)
        return std::nullopt;
    key.shrink_to(size - padding);
    return key;
}

} // namespace

std::optional<Secret> parse_read_reply(long status, ConstBytes body)
{
    json reply = parse(body);
    if (status == 404 && says_absent(reply))
        return std::nullopt;
    if (status != 200)
        throw_for_status(status, body);

    const json::json_pointer place("/data/data/key");
    std::optional<Secret> key;
    if (reply.is_object() && reply.contains(place) && reply[place].is_string()) {
        auto& text = reply[place].get_ref<std::string&>();
        key = from_base64(text);
        wipe(bytes_at(text.data(), text.size()));
    }
    if (!key)
        throw Error(Cause::service_malformed, "sent no base64 string at data.data.key");
    return key;
}

Secret create_request(const Secret& key)
{
    // Not through the JSON library, whose copies of the key could not be wiped.
    constexpr std::string_view before = R"({"options":{"cas":0},"data":{"key":")";
    constexpr std::string_view after = R"("}})";
    Secret body(before.size() + 4 * ((key.bytes().size() + 2) / 3) + after.size());
    std::uint8_t* out = std::ranges::copy(bytes_of(before), body.bytes().data()).out;
    out += EVP_EncodeBlock(out, key.bytes().data(), static_cast<int>(key.bytes().size()));
    std::ranges::copy(bytes_of(after), out);
    return body;
}

bool parse_create_reply(long status, ConstBytes body)
{
    if (status == 400 && mentions(body, "check-and-set"))
        return false;
    if (status != 200 && status != 204)
        throw_for_status(status, body);
    return true;
}

bool shows_any_version(long status, ConstBytes body)
{
    return parse_read_reply(status, body) || has_metadata(parse(body));
}

void parse_destroy_reply(long status, ConstBytes body)
{
    if (status == 403)
        throw Error(Cause::service_refused,
                    "refused to destroy it: the token's policy needs \"delete\" on the engine's "
                    "metadata path (HTTP status 403)");
    if (status != 200 && status != 204)
        throw_for_status(status, body);
}

} // namespace tde::vault
