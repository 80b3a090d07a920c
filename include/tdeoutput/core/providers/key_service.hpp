// Key services, as both pg_tde and tde_heap use them.
#pragma once

#include "tdeoutput/core/io/network.hpp"

namespace tde {

class Vault {
public:
    Vault(std::string url, std::string_view mount, std::string_view token, std::string authority,
          std::string_view name_space, const CallLimits& limits);

    // Empty if there is no such key.
    [[nodiscard]] std::vector<Secret> fetch(std::string_view name) const;
    // False if the name is taken.
    [[nodiscard]] bool create(std::string_view name, const Secret& key) const;
    // With all versions, also deleted ones that could be restored. False if there is none.
    [[nodiscard]] bool destroy(std::string_view name) const;
    [[nodiscard]] std::string describe() const;

private:
    [[nodiscard]] HttpRequest request_for(const char* section, std::string_view name) const;
    template <typename Parse>
    auto call(std::string_view name, const HttpRequest& request, const Parse& parse) const;

    HttpRequest request_; // its URL ends with the mount path
    CallLimits limits_;
};

class Kmip {
public:
    Kmip(const std::string& host, const std::string& port, const TlsFiles& tls,
         const CallLimits& limits);

    // Servers do not keep names unique, so there may be several.
    [[nodiscard]] std::vector<Secret> fetch(std::string_view name);
    // Always true: the caller has seen that the name is free.
    [[nodiscard]] bool create(std::string_view name, const Secret& key);
    // Every key of that name. False if there is none.
    [[nodiscard]] bool destroy(std::string_view name);
    [[nodiscard]] std::string describe() const { return description_; }

private:
    template <typename Parse>
    auto call(const Secret& request, const Parse& parse);
    bool destroy_object(const std::string& identifier);

    std::string description_;
    TlsConnection connection_;
};

} // namespace tde
