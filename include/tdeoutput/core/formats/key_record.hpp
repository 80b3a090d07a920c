// A row of tde_heap's key store. See docs/formats.md.
#pragma once

#include "tdeoutput/core/crypto/secret.hpp"
#include "tdeoutput/core/formats/envelope.hpp"
#include "tdeoutput/core/formats/key_states.hpp"

#include <ctime>
#include <string_view>

namespace tde {

// Each provider has its number.
enum class ProviderType : std::uint8_t {};

// A key follows a table's file, not its OID: rewrites fill another table and swap the files.
struct Storage {
    std::uint32_t tablespace; // 0 for the database's default, which a template copy may change
    std::uint32_t file_number;

    auto operator<=>(const Storage&) const = default;
};

// Statistics outlive a table's files, and a parent has none. So their key goes by the relation's
// OID, in the tablespace of the shared catalogs, where no table can be.
inline constexpr std::uint32_t statistics_tablespace = 1664;

constexpr Storage statistics_of(std::uint32_t relation) noexcept
{
    return {statistics_tablespace, relation};
}

// What a key is kept for. It is retired once its owner is gone.
struct KeyOwner {
    enum class Kind : std::uint8_t {
        database,   // the principal record, which goes with the extension
        table_file, // a table's file, and with it those of its TOAST table and its indexes
        statistics, // a relation, whatever its file
    };

    Kind kind;
    Storage storage;

    bool operator==(const KeyOwner&) const = default;
};

// A principal key's name is UTF-8. Throws Cause::bad_name unless it can be one.
void check_principal_name(std::string_view name);

// A relation key, wrapped by a principal key. The one record with `principal_id` wraps no key in
// use: it names the database's principal key and shows whether a provider has the right one.
//
// A record may have a locator: what its provider needs besides the name, such as an address. All
// records of a database have the same, so a process keeps each locator once, and its records hold
// only a fingerprint. A row of the store is bytes() and then locator(), and so stands alone.
class KeyRecord {
public:
    static constexpr KeyId principal_id = 0;
    static constexpr std::size_t max_name_size = 255;
    static constexpr std::size_t max_locator_size = 1536; // heap would compress a longer row

    static KeyRecord wrap(KeyId id, const Secret& key, Storage storage, ProviderType provider,
                          std::string_view principal_name, const Secret& principal_key,
                          std::string_view locator = {});
    // Nothing if the bytes are no record of a version that we know. They are a row, or the bytes()
    // of a record of this process.
    static std::optional<KeyRecord> parse(ConstBytes bytes) noexcept;

    // Throws Cause::key_wrong unless this is the principal key that wrapped it.
    [[nodiscard]] Secret unwrap(const Secret& principal_key) const;

    [[nodiscard]] ConstBytes bytes() const noexcept
    {
        return {bytes_.data(), fingerprint_offset() + (has_locator() ? sizeof(Fingerprint) : 0)};
    }
    [[nodiscard]] std::string_view locator() const noexcept;
    [[nodiscard]] KeyId id() const noexcept { return load<KeyId>(&bytes_[envelope_offset + 1]); }
    [[nodiscard]] bool is_principal() const noexcept { return id() == principal_id; }
    [[nodiscard]] ProviderType provider() const noexcept { return ProviderType{bytes_[1]}; }
    [[nodiscard]] std::string_view principal_name() const noexcept
    {
        return text_of(bytes().subspan(fixed_size, bytes_[2]));
    }
    [[nodiscard]] Storage storage() const noexcept
    {
        return load<Storage>(&bytes_[storage_offset]);
    }
    [[nodiscard]] KeyOwner owner() const noexcept
    {
        using enum KeyOwner::Kind;
        if (is_principal())
            return {database, storage()};
        return {storage().tablespace == statistics_tablespace ? statistics : table_file, storage()};
    }
    void set_storage(Storage storage) noexcept { store(&bytes_[storage_offset], storage); }
    [[nodiscard]] KeyStatus status() const noexcept
    {
        return load<KeyStatus>(&bytes_[status_offset]);
    }
    void set_status(KeyStatus status) noexcept { store(&bytes_[status_offset], status); }

    // Overwrites the wrapped key with zeros. All else stays.
    void erase() noexcept;
    [[nodiscard]] bool is_erased() const noexcept;

    // A tombstone is all that stays of a key: the time when its last copy was erased.
    void make_tombstone(std::time_t erased_at) noexcept;
    // Nothing unless this is one. The old versions of a live key's record are erased too.
    [[nodiscard]] std::optional<std::time_t> erased_at() const noexcept;

private:
    using Fingerprint = std::uint64_t;

    static constexpr std::uint8_t version_without_locator = 1;
    static constexpr std::uint8_t version_with_locator = 2;
    static constexpr std::size_t storage_offset = 3;
    static constexpr std::size_t envelope_offset = storage_offset + sizeof(Storage);
    static constexpr std::size_t envelope_size = Envelope::overhead + Gcm::key_size;
    static constexpr std::size_t secret_offset = envelope_offset + 1 + sizeof(KeyId);
    static constexpr std::size_t status_offset = envelope_offset + envelope_size;
    static constexpr std::size_t time_offset = status_offset + offsetof(KeyStatus, table_blocks);
    static constexpr std::size_t fixed_size = status_offset + sizeof(KeyStatus);

    [[nodiscard]] bool has_locator() const noexcept { return bytes_[0] == version_with_locator; }
    [[nodiscard]] std::size_t fingerprint_offset() const noexcept { return fixed_size + bytes_[2]; }
    [[nodiscard]] Fingerprint fingerprint() const noexcept
    {
        return load<Fingerprint>(&bytes_[fingerprint_offset()]);
    }

    std::array<std::uint8_t, fixed_size + max_name_size + sizeof(Fingerprint)> bytes_{};
};

} // namespace tde
