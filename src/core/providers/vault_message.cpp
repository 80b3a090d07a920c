#include "tdeoutput/core/providers/vault_message.hpp"

#include "tdeoutput/core/providers/base64.hpp"
#include "tdeoutput/core/providers/key_source.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace tde::vault {
namespace {

using nlohmann::json;

constexpr const char* kv_engine = "KV version 2";
constexpr const char* transit_engine = "Transit";

// A member of another type counts as absent.
class Reply {
public:
    // Deep nesting is cut off, as real replies have none.
    explicit Reply(ConstBytes body)
        : root_(json::parse(
              body.begin(), body.end(),
              [](int depth, json::parse_event_t, json&) { return depth < 16; }, false))
    {
    }

    using Path = std::initializer_list<const char*>;

    [[nodiscard]] json* find(Path path)
    {
        json* node = &root_;
        for (const char* name : path) {
            if (!node->is_object() || !node->contains(name))
                return nullptr;
            node = &(*node)[name];
        }
        return node;
    }

    [[nodiscard]] std::string_view text(Path path)
    {
        const json* node = find(path);
        return node != nullptr && node->is_string() ? node->get_ref<const std::string&>()
                                                    : std::string_view();
    }

    [[nodiscard]] std::uint64_t number(Path path)
    {
        const json* node = find(path);
        return node != nullptr && node->is_number_unsigned() ? node->get<std::uint64_t>() : 0;
    }

    [[nodiscard]] bool is(Path path, const json& value)
    {
        const json* node = find(path);
        return node != nullptr && *node == value;
    }

    [[nodiscard]] std::optional<Secret> take_key(Path path)
    {
        const std::string_view encoded = text(path);
        std::optional<Secret> key = from_base64(encoded);
        if (!encoded.empty())
            wipe(bytes_at(const_cast<char*>(encoded.data()), encoded.size()));
        return key;
    }

private:
    json root_;
};

bool mentions(ConstBytes body, std::string_view words)
{
    return text_of(body).find(words) != std::string_view::npos;
}

[[noreturn]] void throw_for_status(long status, ConstBytes body, const char* engine)
{
    const std::string code = " (HTTP status " + std::to_string(status) + ")";
    if (status == 401 || status == 403)
        throw Error(Cause::service_refused,
                    "refused the token, which is wrong, expired or revoked, "
                    "or lacks a policy for this path" +
                        code);
    if (status == 503 && mentions(body, "sealed"))
        throw Error(Cause::service_unavailable, "is sealed" + code);
    if (status == 429)
        throw Error(Cause::service_unavailable, "is still over its rate limit" + code);
    if (status == 412)
        throw Error(Cause::service_unavailable, "still lags behind its active node" + code);
    if (status == 404 || status == 405)
        throw NoEngine("has no " + std::string(engine) + " engine at that mount path" + code);
    if (status == 400 && mentions(body, "HTTPS"))
        throw Error(Cause::not_configured, "expects an https:// URL" + code);
    throw Error(status >= 500 ? Cause::service_unavailable : Cause::service_malformed,
                "did not serve the request" + code);
}

[[noreturn]] void throw_for_transit(long status, ConstBytes body)
{
    if (status == 400 && mentions(body, "key not found"))
        throw Error(Cause::key_missing, "has no such Transit key");
    if (status == 400 && mentions(body, "too old"))
        throw Error(Cause::service_refused,
                    "no longer allows the version that wrapped it: lower min_decryption_version");
    if (status == 400 &&
        (mentions(body, "message authentication failed") || mentions(body, "too new")))
        throw Error(Cause::key_wrong, "has a Transit key of that name that did not wrap it");
    if (status == 400 && (mentions(body, "context") || mentions(body, "not supported for key")))
        throw Error(Cause::not_configured,
                    "has a Transit key of that name that is derived, or is not for encryption");
    throw_for_status(status, body, transit_engine);
}

// Not through the JSON library, whose copies of the key could not be wiped.
Secret around_key(std::string_view before, const Secret& key, std::string_view after)
{
    const Secret encoded = to_base64(key.bytes());
    Secret body(before.size() + encoded.bytes().size() + after.size());
    std::uint8_t* out = body.bytes().data();
    for (const ConstBytes part : {bytes_of(before), encoded.bytes(), bytes_of(after)})
        out = std::ranges::copy(part, out).out;
    return body;
}

bool is_ciphertext(std::string_view text)
{
    return !text.empty() && std::ranges::all_of(text, [](char c) {
        return c > ' ' && c <= '~' && c != '"' && c != '\\';
    });
}

Error no_key()
{
    return {Cause::service_malformed, "sent no base64 string at data.data.key"};
}

std::optional<std::chrono::seconds> time_left(long status, ConstBytes body, Reply::Path path)
{
    constexpr std::uint64_t longest = std::uint64_t{1} << 30;
    if (status != 200)
        throw_for_status(status, body, "token");
    const std::uint64_t left = Reply(body).number(path);
    return left > 0 ? std::optional(std::chrono::seconds(std::min(left, longest))) : std::nullopt;
}

} // namespace

bool asks_for_patience(long status, ConstBytes body)
{
    return status == 429 || status == 412 || (status == 503 && !mentions(body, "sealed"));
}

Version parse_version(long status, ConstBytes body)
{
    using enum Version::State;
    Reply reply(body);
    const bool has_metadata = reply.find({"data", "metadata"}) != nullptr;
    Version version{.number = reply.number({"data", "metadata", "version"})};
    // An absent secret has an empty list of errors, and a deleted one only metadata. Any other 404,
    // such as a gateway's, must not pass for a lost key.
    if (status == 404 && has_metadata) {
        version.state = reply.is({"data", "metadata", "destroyed"}, true) ? destroyed : deleted;
        return version;
    }
    if (status == 404 && reply.is({"errors"}, json::array()))
        return {};
    if (status != 200)
        throw_for_status(status, body, kv_engine);

    version.state = live;
    version.key = reply.take_key({"data", "data", "key"});
    if (!version.key && !has_metadata)
        throw no_key();
    version.maker = cluster_of(reply.text({"data", "data", "made_by"}));
    version.will_expire = !reply.text({"data", "metadata", "deletion_time"}).empty();
    version.is_unversioned = !has_metadata && reply.find({"lease_duration"}) != nullptr;
    return version;
}

std::optional<Secret> parse_read_reply(long status, ConstBytes body)
{
    Version version = parse_version(status, body);
    if (version.state == Version::State::deleted)
        throw Error(Cause::key_deleted, "has it deleted, which \"vault kv undelete\" undoes");
    if (version.state == Version::State::live && !version.key)
        throw no_key();
    return std::move(version.key);
}

Secret create_request(const Secret& key, std::uint64_t cluster)
{
    return around_key(R"({"options":{"cas":0},"data":{"key":")", key,
                      R"(","made_by":")" + mark_of(cluster) + R"("}})");
}

bool parse_create_reply(long status, ConstBytes body)
{
    if (status == 400 && mentions(body, "check-and-set"))
        return false;
    if (status != 200 && status != 204)
        throw_for_status(status, body, kv_engine);
    return true;
}

void parse_destroy_reply(long status, ConstBytes body)
{
    if (status == 403)
        throw Error(Cause::service_refused,
                    "refused to destroy it: the token's policy needs \"delete\" on the engine's "
                    "metadata path (HTTP status 403)");
    if (status != 200 && status != 204)
        throw_for_status(status, body, kv_engine);
}

bool says_versions_expire(long status, ConstBytes body)
{
    if (status >= 500 || asks_for_patience(status, body))
        throw_for_status(status, body, kv_engine);
    Reply reply(body);
    const std::string_view after = reply.text({"data", "delete_version_after"});
    return status == 200 && !after.empty() && after != "0s" && !after.starts_with('-');
}

std::optional<Mount> parse_mount_reply(long status, ConstBytes body)
{
    using enum Mount::Engine;
    if (status >= 500 || asks_for_patience(status, body))
        throw_for_status(status, body, "such");
    Reply reply(body);
    const std::string_view type = reply.text({"data", "type"});
    const std::string_view path = reply.text({"data", "path"});
    if (status != 200 || type.empty() || !path.ends_with('/'))
        return std::nullopt;
    Mount mount{type == "transit" ? transit : other, std::string(path.substr(0, path.size() - 1))};
    if (type == "kv" || type == "generic")
        mount.engine = reply.text({"data", "options", "version"}) == "2" ? kv_2 : kv_1;
    return mount;
}

Secret encrypt_request(const Secret& key)
{
    return around_key(R"({"plaintext":")", key, R"("})");
}

std::string parse_encrypt_reply(long status, ConstBytes body)
{
    if (status != 200)
        throw_for_transit(status, body);
    Reply reply(body);
    const std::string_view ciphertext = reply.text({"data", "ciphertext"});
    if (!is_ciphertext(ciphertext))
        throw Error(Cause::service_malformed, "sent no ciphertext at data.ciphertext");
    return std::string(ciphertext);
}

Secret decrypt_request(std::string_view ciphertext)
{
    if (!is_ciphertext(ciphertext))
        throw Error(Cause::source_damaged, "A key record has no ciphertext of Transit.");
    return Secret(bytes_of(R"({"ciphertext":")" + std::string(ciphertext) + R"("})"));
}

Secret parse_decrypt_reply(long status, ConstBytes body)
{
    if (status != 200)
        throw_for_transit(status, body);
    std::optional<Secret> key = Reply(body).take_key({"data", "plaintext"});
    if (!key)
        throw Error(Cause::service_malformed, "sent no base64 string at data.plaintext");
    return std::move(*key);
}

void parse_probe_reply(long status, ConstBytes body)
{
    if (status != 400 || !mentions(body, "invalid ciphertext"))
        throw_for_transit(status, body);
}

std::optional<std::chrono::seconds> parse_renewal_reply(long status, ConstBytes body)
{
    if (status == 400) // in other words for each kind, such as a batch or a root token
        return std::nullopt;
    return time_left(status, body, {"auth", "lease_duration"});
}

std::optional<std::chrono::seconds> parse_token_reply(long status, ConstBytes body)
{
    return time_left(status, body, {"data", "ttl"});
}

} // namespace tde::vault
