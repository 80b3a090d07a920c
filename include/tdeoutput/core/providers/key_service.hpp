// Key services, for whoever knows their address and credentials.
#pragma once

#include "tdeoutput/core/io/network.hpp"
#include "tdeoutput/core/providers/key_source.hpp"

namespace tde {

class Vault final : public KeySource {
public:
    Vault(std::string url, std::string_view mount, std::string_view token, std::string authority,
          std::string_view name_space, const CallLimits& limits);

    [[nodiscard]] std::vector<Secret> fetch(std::string_view name) override;
    [[nodiscard]] bool create(std::string_view name, const Secret& key) override;
    // With all versions, also deleted ones that could be restored. False if there is none.
    [[nodiscard]] bool destroy(std::string_view name) override;
    [[nodiscard]] std::string describe() const override;

private:
    [[nodiscard]] HttpRequest request_for(const char* section, std::string_view name) const;
    template <typename Parse>
    auto call(std::string_view name, const HttpRequest& request, const Parse& parse) const;

    HttpRequest request_; // its URL ends with the mount path
    CallLimits limits_;
};

class Kmip final : public KeySource {
public:
    Kmip(const std::string& host, const std::string& port, const TlsFiles& tls,
         const CallLimits& limits);

    [[nodiscard]] std::vector<Secret> fetch(std::string_view name) override;
    // Always true: the caller has seen that the name is free.
    [[nodiscard]] bool create(std::string_view name, const Secret& key) override;
    [[nodiscard]] bool destroy(std::string_view name) override;
    [[nodiscard]] std::string describe() const override { return description_; }

private:
    template <typename Parse>
    auto call(const Secret& request, const Parse& parse);
    bool destroy_object(const std::string& identifier);

    std::string description_;
    TlsConnection connection_;
};

} // namespace tde
