// pg_tde's map, data and provider files.

#include "tdeoutput/pg_tde/core/key_files.hpp"
#include "../pg_tde_samples.hpp"

namespace tde::fuzz {

std::vector<Seed> seeds()
{
    return {Seed().piece(map_file()).piece(data_file()).rest(provider_record()),
            Seed().piece(key_file_header()).piece(key_file_header())};
}

void examine(Input& input)
{
    const Buffer map = input.piece();
    const Buffer data = input.piece();
    const Buffer providers = input.rest();
    accepts([&] {
        const auto files = pg_tde::parse_key_files(map, data, database);
        if (!files)
            return;
        for (const pg_tde::KeyEntry& entry : files->entries)
            require(text_of(data).find(text_of(entry.wrapped)) != std::string_view::npos,
                    "a wrapped key comes from the data file");
        if (!files->entries.empty())
            pg_tde::unwrap_key(Secret(16), files->entries.back().wrapped, database);
    });
    accepts([&] { pg_tde::parse_providers(providers); });
}

} // namespace tde::fuzz
