#include "tdeoutput/core/failure.hpp"
#include "tdeoutput/formats/kmip_message.hpp"
#include "tdeoutput/providers/key_service.hpp"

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
    call(kmip::register_request(name, key), kmip::parse_register_reply);
    return true;
}

} // namespace tde
