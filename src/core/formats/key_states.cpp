#include "tdeoutput/core/formats/key_states.hpp"

namespace tde {

KeyStatus status_after(KeyStatus status, KeyEvent event, std::uint64_t next_xid) noexcept
{
    using enum KeyState;
    const KeyState state = status.state;
    switch (event) {
    case KeyEvent::rekeying_begins:
        return state == queued ? KeyStatus{starting} : status;
    case KeyEvent::new_key_takes_writes:
        return state == active ? KeyStatus{superseded} : status;
    case KeyEvent::writers_are_told:
        return state == starting && status.next_xid == 0 ? KeyStatus{starting, next_xid} : status;
    case KeyEvent::old_writers_are_gone:
        return state == starting ? KeyStatus{resealing} : status;
    case KeyEvent::pages_are_resealed:
        if (state == superseded)
            return {retired, next_xid};
        return state == resealing ? KeyStatus{active} : status;
    case KeyEvent::rekeying_is_cancelled:
        if (state == queued)
            return {retired, next_xid};
        // Rows that the new key has sealed stay so. It keeps the writes, beside the old keys.
        return status.is_being_introduced() ? KeyStatus{active} : status;
    case KeyEvent::owner_is_gone:
        return state == retired && status.next_xid != 0 ? status : KeyStatus{retired, next_xid};
    }
    return status;
}

} // namespace tde
