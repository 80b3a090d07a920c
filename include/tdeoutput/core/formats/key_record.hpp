// A row of tde_heap's key store. See docs/formats.md.
#pragma once

#include "tdeoutput/core/crypto/secret.hpp"
#include "tdeoutput/core/formats/envelope.hpp"

#include <ctime>
#include <string_view>

namespace tde {

enum class ProviderType : std::uint8_t { file = 1, vault = 2, kmip = 3 };

// A key follows a table's file, not its OID: rewrites fill another table and swap the files.
struct Storage {
    std::uint32_t tablespace; // 0 for the database's default, which a template copy may change
    std::uint32_t file_number;

    auto operator<=>(const Storage&) const = default;
};

enum class KeyState : std::uint8_t {
    active = 1,
    queued = 2,     // made for a re-keying that has not begun
    starting = 3,   // takes writes, while older writers finish
    resealing = 4,  // takes writes, while pages are brought under it
    superseded = 5, // pages may still hold it
    retired = 6,    // only slots may need it
};

// Where a key is in its life. Workers change this in place.
struct [[gnu::packed]] KeyStatus {
    KeyState state = KeyState::active;
    // Transactions below this one may use the previous key (starting), or may have logged rows
    // under this key (retired). 0 until a worker has set it.
    std::uint64_t next_xid = 0;
    // A re-keying walks the table's blocks, then those of the TOAST file with that number.
    std::uint32_t table_blocks = 0;
    std::uint32_t table_blocks_done = 0;
    std::uint32_t toast_file = 0;
    std::uint32_t toast_blocks = 0;
    std::uint32_t toast_blocks_done = 0;

    [[nodiscard]] bool is_being_introduced() const noexcept
    {
        return state == KeyState::starting || state == KeyState::resealing;
    }
    [[nodiscard]] bool takes_writes() const noexcept
    {
        return state == KeyState::active || is_being_introduced();
    }
};

// A principal key's name is UTF-8. Throws Cause::bad_name unless it can be one.
void check_principal_name(std::string_view name);

// A relation key, wrapped by a principal key. The one record with `principal_id` wraps no key in
// use: it names the database's principal key and shows whether a provider has the right one.
class KeyRecord {
public:
    static constexpr KeyId principal_id = 0;
    static constexpr std::size_t max_name_size = 255;

    static KeyRecord wrap(KeyId id, const Secret& key, Storage storage, ProviderType provider,
                          std::string_view principal_name, const Secret& principal_key);
    // Nothing if the bytes are no record of a version that we know.
    static std::optional<KeyRecord> parse(ConstBytes bytes) noexcept;

    // Throws Cause::key_wrong unless this is the principal key that wrapped it.
    [[nodiscard]] Secret unwrap(const Secret& principal_key) const;

    [[nodiscard]] ConstBytes bytes() const noexcept
    {
        return {bytes_.data(), fixed_size + bytes_[2]};
    }
    [[nodiscard]] KeyId id() const noexcept { return load<KeyId>(&bytes_[envelope_offset + 1]); }
    [[nodiscard]] bool is_principal() const noexcept { return id() == principal_id; }
    [[nodiscard]] ProviderType provider() const noexcept { return ProviderType{bytes_[1]}; }
    [[nodiscard]] std::string_view principal_name() const noexcept
    {
        return text_of(bytes().subspan(fixed_size));
    }
    [[nodiscard]] Storage storage() const noexcept
    {
        return load<Storage>(&bytes_[storage_offset]);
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
    static constexpr std::uint8_t version = 1;
    static constexpr std::size_t storage_offset = 3;
    static constexpr std::size_t envelope_offset = storage_offset + sizeof(Storage);
    static constexpr std::size_t envelope_size = Envelope::overhead + Gcm::key_size;
    static constexpr std::size_t secret_offset = envelope_offset + 1 + sizeof(KeyId);
    static constexpr std::size_t status_offset = envelope_offset + envelope_size;
    static constexpr std::size_t time_offset = status_offset + offsetof(KeyStatus, table_blocks);
    static constexpr std::size_t fixed_size = status_offset + sizeof(KeyStatus);

    std::array<std::uint8_t, fixed_size + max_name_size> bytes_{};
};

} // namespace tde
