#include "tdeoutput/core/providers/kmip_client.hpp"

#include <openssl/err.h>
#include <openssl/pem.h>

namespace tde::kmip {

Client::Client(const std::string& host, const std::string& port, const TlsFiles& tls,
               const CallLimits& limits)
    : description_("the KMIP server at " + in_quotes(host + ":" + port)),
      connection_(host, port, tls, limits)
{
}

template <typename Parse>
auto Client::call(const Secret& request, const Parse& parse)
{
    const auto naming_the_server = [this](const auto& step) {
        const auto sentence = [this](const Error& error) {
            return "Asked about a key, " + description_ + " " + error.what() + ".";
        };
        try {
            return step();
        } catch (const Refusal& refusal) {
            throw Refusal(refusal.reason(), sentence(refusal));
        } catch (const Error& error) {
            throw Error(error.cause(), sentence(error));
        }
    };
    connection_.send(request.bytes());
    std::array<std::uint8_t, header_size> header{};
    connection_.receive(header);
    Secret reply = naming_the_server([&] {
        const std::size_t size = reply_size(header);
        if (size > max_reply_size)
            throw Error(Cause::service_malformed, "announced a reply of " + std::to_string(size) +
                                                      " bytes, which is over the limit");
        return Secret(size);
    });
    store(reply.bytes().data(), header);
    connection_.receive(reply.bytes().subspan(header.size()));
    return naming_the_server([&] { return parse(reply.bytes()); });
}

std::vector<std::string> Client::locate(std::string_view name)
{
    return call(locate_request(name), parse_locate_reply);
}

Secret Client::get(const std::string& identifier)
{
    return call(get_request(identifier), parse_get_reply);
}

Attributes Client::attributes_of(const std::string& identifier)
{
    return call(attributes_request(identifier), parse_attributes_reply);
}

std::string Client::register_key(std::string_view name, const Secret& key, std::string_view group)
{
    return call(register_request(name, key, group), parse_acknowledgement);
}

void Client::activate(const std::string& identifier)
{
    call(activate_request(identifier), parse_acknowledgement);
}

void Client::revoke(const std::string& identifier)
{
    call(revoke_request(identifier), parse_acknowledgement);
}

void Client::destroy(const std::string& identifier)
{
    call(destroy_request(identifier), parse_acknowledgement);
}

std::vector<Secret> Client::fetch(std::string_view name)
{
    std::vector<Secret> keys;
    std::optional<Refusal> last_refusal;
    for (const std::string& identifier : locate(name)) {
        try {
            keys.push_back(get(identifier));
        } catch (const Refusal& refusal) {
            last_refusal = refusal;
        }
    }
    if (keys.empty() && last_refusal)
        throw Refusal(*last_refusal);
    return keys;
}

std::string subject_of_certificate(const std::string& path)
{
    std::array<char, 256> subject{};
    ERR_set_mark(); // the server's own TLS reads OpenSSL's queue of errors
    BIO* file = BIO_new_file(path.c_str(), "re");
    X509* certificate = file != nullptr
                            ? PEM_read_bio_X509(file, nullptr, nullptr, const_cast<char*>(""))
                            : nullptr;
    if (certificate != nullptr)
        X509_NAME_oneline(X509_get_subject_name(certificate), subject.data(), subject.size());
    X509_free(certificate);
    BIO_free(file);
    ERR_pop_to_mark();
    return subject.data();
}

} // namespace tde::kmip
