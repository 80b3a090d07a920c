// A run of pg_tde's WAL records, and the history of keys that they make.

#include "../pg_tde_samples.hpp"
#include "tdeoutput/pg_tde/core/history.hpp"

namespace tde::fuzz {

std::vector<Seed> seeds()
{
    const Buffer map = map_file();
    const Buffer data = data_file();
    const std::array<Buffer, 7> payloads{
        record(568, {{4, database}, {8, 7}, {536, 11}, {552, 1}}, {{276, "main_1"}}) +
            principal_descriptor(),
        principal_descriptor(),
        record(4, {{0, database}}),
        record(24, {{0, database}, {8, map.size()}, {16, data.size()}}) + map + data,
        record(16, {{0, database}}) + provider_record(),
        record(12, {{4, database}, {8, 5}}),
        principal_descriptor()};
    std::vector<Seed> all(1);
    for (std::size_t kind = 0; kind < payloads.size(); ++kind) {
        all.front().byte(kind << 4).piece(payloads[kind]);
        all.push_back(Seed().byte(kind << 4).piece(payloads[kind]));
    }
    return all;
}

void examine(Input& input)
{
    pg_tde::KeyHistory history;
    pg_tde::Lsn lsn = 0;
    while (!input.is_used_up()) {
        const std::uint8_t info = input.byte();
        const auto parsed = pg_tde::parse_wal_record(info, input.piece(), database);
        if (!parsed)
            continue;
        history.note(++lsn, *parsed);
        if (const auto* added = std::get_if<pg_tde::KeyAdded>(&*parsed)) {
            const pg_tde::FileLife* life = history.life_at(added->file, lsn + 1);
            require(life != nullptr && life->copies.at(0).wrapped == added->wrapped &&
                        history.is_reborn_after(added->file, lsn - 1),
                    "a file has the key that was last logged for it");
        }
        if ((info & 1) != 0) // the parser ignores these bits
            history.forget_before(lsn);
    }
    std::ignore = history.all_wrapped_keys();
}

} // namespace tde::fuzz
