#include "tdeoutput/core/formats/key_states.hpp"

#include "support.hpp"

using namespace tde;
using enum KeyState;
using enum KeyEvent;

namespace {

constexpr std::array all_events{rekeying_begins,      new_key_takes_writes, writers_are_told,
                                old_writers_are_gone, pages_are_resealed,   rekeying_is_cancelled,
                                owner_is_gone};

std::pair<KeyState, std::uint64_t> summary(KeyStatus status)
{
    return {KeyState{status.state}, std::uint64_t{status.next_xid}};
}

} // namespace

TEST_CASE("a re-keying brings the new key in, and retires the old one last")
{
    struct Moment {
        KeyEvent event;
        KeyStatus old_key;
        KeyStatus new_key;
    };
    KeyStatus old_key{active};
    KeyStatus new_key{queued};
    std::uint64_t next_xid = 100;
    for (const Moment& moment : {Moment{rekeying_begins, {active}, {starting}},
                                 {new_key_takes_writes, {superseded}, {starting}},
                                 {writers_are_told, {superseded}, {starting, 103}},
                                 {writers_are_told, {superseded}, {starting, 103}},
                                 {old_writers_are_gone, {superseded}, {resealing}},
                                 {pages_are_resealed, {retired, 106}, {active}}}) {
        old_key = status_after(old_key, moment.event, ++next_xid);
        new_key = status_after(new_key, moment.event, next_xid);
        CHECK(summary(old_key) == summary(moment.old_key));
        CHECK(summary(new_key) == summary(moment.new_key));
    }
}

TEST_CASE("a cancellation retires only a key that has sealed nothing")
{
    CHECK(status_after({queued}, rekeying_is_cancelled) == KeyStatus{retired});
    CHECK(status_after({starting, 7}, rekeying_is_cancelled) == KeyStatus{active});
    CHECK(status_after({resealing, 0, 9, 3}, rekeying_is_cancelled) == KeyStatus{active});
    CHECK(status_after({superseded}, rekeying_is_cancelled) == KeyStatus{superseded});
    CHECK(status_after({active}, rekeying_is_cancelled) == KeyStatus{active});
}

TEST_CASE("a key whose owner is gone is needed until the id that was noted first")
{
    const KeyState state = GENERATE(active, queued, starting, resealing, superseded, retired);
    const KeyStatus noted = status_after({state}, owner_is_gone, 50);
    CHECK(noted == KeyStatus{retired, 50});
    CHECK(status_after(noted, owner_is_gone, 60) == noted);
    CHECK(status_after({starting, 7}, owner_is_gone, 50) == noted);
}

TEST_CASE("only its owner's end retires a key that takes writes, and nothing brings a key back")
{
    const KeyEvent event = GENERATE(from_range(all_events));
    for (const KeyState state : {active, starting, resealing})
        CHECK((status_after({state}, event, 9).state == retired) == (event == owner_is_gone));
    CHECK(status_after({retired, 5}, event, 9) == KeyStatus{retired, 5});
}
