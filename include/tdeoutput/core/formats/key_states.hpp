// A relation key's life. A table's first key is active at once. In a re-keying the new key goes
// from queued through starting and resealing to active, and the old ones through superseded to
// retired. Every key of a file that is gone is retired. A retired key never comes back, and is
// erased once no slot needs it.
#pragma once

#include <cstdint>

namespace tde {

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

    bool operator==(const KeyStatus&) const = default;

    [[nodiscard]] bool is_being_introduced() const noexcept
    {
        return state == KeyState::starting || state == KeyState::resealing;
    }
    [[nodiscard]] bool takes_writes() const noexcept
    {
        return state == KeyState::active || is_being_introduced();
    }
};

// What happens to a table. In the order of a re-keying, and then what may happen at any time.
enum class KeyEvent : std::uint8_t {
    rekeying_begins,
    new_key_takes_writes,
    writers_are_told,
    old_writers_are_gone,
    pages_are_resealed,
    rekeying_is_cancelled,
    owner_is_gone,
};

// One key's status after the event, which changes nothing where it does not apply. `next_xid` is
// the server's next transaction id, or 0 to leave the noting of it to a worker.
KeyStatus status_after(KeyStatus status, KeyEvent event, std::uint64_t next_xid = 0) noexcept;

} // namespace tde
