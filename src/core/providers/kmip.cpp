#include "tdeoutput/core/base/failure.hpp"
#include "tdeoutput/core/providers/key_service.hpp"
#include "tdeoutput/core/providers/kmip_message.hpp"

namespace tde {

Kmip::Kmip(const std::string& host, const std::string& port, const TlsFiles& tls,
           const CallLimits& limits)
    : description_("the KMIP server at " + in_quotes(host + ":" + port)),
      connection_(host, port, tls, limits)
{
}

template <typename Parse>
auto Kmip::call(const Secret& request, const Parse& parse)
{
    const auto naming_the_server = [this](const auto& step) {
        try {
            return step();
        } catch (const Error& error) {
            throw Error(error.cause(),
                        "Asked about a key, " + description_ + " " + error.what() + ".");
        }
    };
    connection_.send(request.bytes());
    std::array<std::uint8_t, kmip::header_size> header{};
    connection_.receive(header);
    Secret reply = naming_the_server([&] {
        const std::size_t size = kmip::reply_size(header);
        if (size > max_reply_size)
            throw Error(Cause::service_malformed, "announced a reply of " + std::to_string(size) +
                                                      " bytes, which is over the limit");
        return Secret(size);
    });
    store(reply.bytes().data(), header);
    connection_.receive(reply.bytes().subspan(header.size()));
    return naming_the_server([&] { return parse(reply.bytes()); });
}

std::vector<Secret> Kmip::fetch(std::string_view name)
{
    std::vector<Secret> keys;
    for (const std::string& identifier : call(kmip::locate_request(name), kmip::parse_locate_reply))
        keys.push_back(call(kmip::get_request(identifier), kmip::parse_get_reply));
    return keys;
}

bool Kmip::create(std::string_view name, const Secret& key)
{
    call(kmip::register_request(name, key), kmip::parse_acknowledgement);
    return true;
}

// False if it was destroyed before.
bool Kmip::destroy_object(const std::string& identifier)
{
    const kmip::State state = call(kmip::state_request(identifier), kmip::parse_state_reply);
    if (state == kmip::State::destroyed)
        return false;
    if (state == kmip::State::active)
        call(kmip::revoke_request(identifier), kmip::parse_acknowledgement);
    call(kmip::destroy_request(identifier), kmip::parse_acknowledgement);
    return true;
}

bool Kmip::destroy(std::string_view name)
{
    bool existed = false;
    for (;;) {
        const std::vector<std::string> identifiers =
            call(kmip::locate_request(name), kmip::parse_locate_reply);
        bool found_live = false;
        for (const std::string& identifier : identifiers)
            found_live |= destroy_object(identifier);
        existed |= found_live;
        if (identifiers.size() < kmip::max_namesakes)
            return existed;
        if (!found_live)
            throw Error(Cause::unsupported, "Destroyed keys named " + in_quotes(name) +
                                                " fill the answer of " + description_ +
                                                ", which may hide others.");
    }
}

namespace {

TextSetting kmip_host{"tde_heap.kmip_host", "The KMIP server's host.", ""};
PortSetting kmip_port{"tde_heap.kmip_port", "The KMIP server's port.", 5696};
TextSetting ca_file{"tde_heap.kmip_ca_file", "The authority for the KMIP server's certificate.",
                    ""};
TextSetting cert_file{"tde_heap.kmip_cert_file", "Our certificate for the KMIP server.", ""};
TextSetting key_file{"tde_heap.kmip_key_file", "Its private key, unless that is in the same file.",
                     ""};
constexpr std::array texts{&kmip_host, &ca_file, &cert_file, &key_file};
constexpr std::array ports{&kmip_port};

std::unique_ptr<KeySource> connect_as_configured(const CallLimits& limits)
{
    const std::string host = required(kmip_host);
    return std::make_unique<Kmip>(host, std::to_string(kmip_port.value),
                                  TlsFiles{ca_file.value, required(cert_file), key_file.value},
                                  limits);
}

} // namespace

extern constexpr ProviderKind kmip_provider{
    .type = ProviderType{3},
    .name = "kmip",
    .open =
        [](const ServiceAccess& access) {
            return provider_over(kmip_provider, connect_as_configured, access);
        },
    .texts = texts,
    .ports = ports,
    .secret_file = [] { return *key_file.value != '\0' ? key_file.value : cert_file.value; },
    .is_service = true};

} // namespace tde
