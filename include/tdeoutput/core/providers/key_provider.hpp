// Where tde_heap's principal keys live. Each stored key names its own provider, so a database can
// be on its way from one to another.
#pragma once

#include "tdeoutput/core/formats/key_record.hpp"
#include "tdeoutput/core/providers/shared_keys.hpp"

#include <memory>

namespace tde {

struct PlainKey {
    KeyId id;
    const Secret& key;
    Storage storage;
};

// It wraps and unwraps, and never shows a principal key. An object serves one command.
class KeyProvider {
public:
    KeyProvider() = default;
    KeyProvider(const KeyProvider&) = delete;
    KeyProvider& operator=(const KeyProvider&) = delete;
    KeyProvider(KeyProvider&&) = delete;
    KeyProvider& operator=(KeyProvider&&) = delete;
    virtual ~KeyProvider() = default;

    [[nodiscard]] virtual bool has(std::string_view name) = 0;
    // For a name that has() has just denied. False if the key is there by now: none is overwritten.
    [[nodiscard]] virtual bool create(std::string_view name) = 0;
    // Removes the key for good. False if there is no such key. Throws Cause::key_foreign if another
    // cluster or program may need it.
    [[nodiscard]] virtual bool destroy(std::string_view name) = 0;
    // Whether destroy() could take the record's principal key, although that has another name.
    [[nodiscard]] virtual bool is_alias(std::string_view name, const KeyRecord& record) = 0;

    // Before a database's keys are wrapped under the name. If another cluster made that key, this
    // keeps it from destroying it, and returns a warning.
    [[nodiscard]] virtual std::string take_up(std::string_view name) = 0;

    // Under the key that the provider has by that name. Throws Cause::key_missing if it has none.
    [[nodiscard]] virtual KeyRecord wrap(const PlainKey& plain, std::string_view name) = 0;
    // Under the very key that wrapped `other`.
    [[nodiscard]] virtual KeyRecord wrap_like(const PlainKey& plain, const KeyRecord& other) = 0;
    [[nodiscard]] virtual Secret unwrap(const KeyRecord& record) = 0;

    // Asks the service, whatever is cached, and throws unless it gives the record's principal key.
    // Returns why the database should have another, if it should.
    [[nodiscard]] virtual std::string examine(const KeyRecord& record) = 0;
    // Drops the record's principal key from the cache. Its namesakes stay.
    virtual void forget(const KeyRecord& record) = 0;
};

// The server keeps `value` up to date. A name that ends in "_file" is trimmed of blanks.
template <typename Value>
struct ProviderSetting {
    const char* name;
    const char* description;
    Value value;
    bool is_for_sessions = false; // otherwise only the server's configuration sets it
};
using TextSetting = ProviderSetting<const char*>;
using PortSetting = ProviderSetting<int>;

// Throws Cause::not_configured if the value is empty.
std::string required(const TextSetting& setting);

struct ProviderKind {
    ProviderType type; // stored with each key, so never reuse one
    const char* name;
    std::unique_ptr<KeyProvider> (*open)(const ServiceAccess& access);
    std::span<TextSetting* const> texts;
    std::span<PortSetting* const> ports;
    // The path of the file that must stay private. It may be empty.
    const char* (*secret_file)();
    bool is_service;             // otherwise that file has the keys
    bool keeps_keys = false;     // they never leave it, and we neither make nor destroy them
    bool withdraws_keys = false; // it may declare one unfit for further wrapping
};

// The first is the default.
std::span<const ProviderKind* const> provider_kinds() noexcept;
// Null for a type of a later release.
const ProviderKind* find_provider_kind(ProviderType type) noexcept;

// Calls nothing yet. Throws Cause::unsupported for a type of a later release.
std::unique_ptr<KeyProvider> open_provider(ProviderType type, const ServiceAccess& access);

} // namespace tde
