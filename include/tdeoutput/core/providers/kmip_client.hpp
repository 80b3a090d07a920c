// A connection to a KMIP server.
#pragma once

#include "tdeoutput/core/io/network.hpp"
#include "tdeoutput/core/providers/kmip_message.hpp"

namespace tde::kmip {

// Each call throws a Refusal if the server says no, after which the connection is still good.
class Client {
public:
    Client(const std::string& host, const std::string& port, const TlsFiles& tls,
           const CallLimits& limits);

    [[nodiscard]] const std::string& describe() const noexcept { return description_; }

    [[nodiscard]] std::vector<std::string> locate(std::string_view name);
    [[nodiscard]] Secret get(const std::string& identifier);
    [[nodiscard]] Attributes attributes_of(const std::string& identifier);
    // Returns the identifier. `group` may be empty.
    std::string register_key(std::string_view name, const Secret& key, std::string_view group);
    void activate(const std::string& identifier);
    void revoke(const std::string& identifier);
    void destroy(const std::string& identifier);

    // Every key of that name that we may get. Throws only if that leaves none of several.
    [[nodiscard]] std::vector<Secret> fetch(std::string_view name);

private:
    template <typename Parse>
    auto call(const Secret& request, const Parse& parse);

    std::string description_;
    TlsConnection connection_;
};

// The subject of the first certificate in the file, by which servers tell their clients apart.
// Empty if it cannot be read.
std::string subject_of_certificate(const std::string& path);

} // namespace tde::kmip
