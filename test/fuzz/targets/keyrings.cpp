// tde_heap's keyring, with what adding and removing a key must preserve; pg_tde's; and our copies
// of the keys that pg_tde has freed.

#include "../pg_tde_samples.hpp"
#include "tdeoutput/core/formats/key_record.hpp"
#include "tdeoutput/core/providers/keyring_lines.hpp"
#include "tdeoutput/pg_tde/core/copy_format.hpp"

#include <utility>

namespace tde::fuzz {
namespace {

constexpr std::string_view bystander = "other";

void examine_ours(const Buffer& keyring, std::string_view name)
{
    std::vector<Secret> found;
    std::vector<Secret> other;
    if (!accepts([&] {
            check_principal_name(name);
            other = find_keyring_lines(keyring, bystander);
        }))
        return;
    const Secret key(Buffer(Gcm::key_size, 0xA7));
    require(name == bystander || find_keyring_lines(add_keyring_line(keyring, name, key).bytes(),
                                                    bystander) == other,
            "other keys stay as they were, even beside a damaged line");

    std::optional<Secret> rest;
    if (!accepts([&] {
            found = find_keyring_lines(keyring, name);
            rest = remove_keyring_lines(keyring, name);
        }))
        return;
    require(rest.has_value() != found.empty(), "what can be found can be removed");
    const ConstBytes without = rest ? std::as_const(*rest).bytes() : keyring;
    require(find_keyring_lines(without, name).empty(), "a removed key is gone");

    const Secret extended = add_keyring_line(without, name, key);
    found = find_keyring_lines(extended.bytes(), name);
    require(found.size() == 1 && found.front() == key, "an added key is found");
    require(name == bystander || find_keyring_lines(extended.bytes(), bystander) == other,
            "other keys stay as they were");
}

} // namespace

std::vector<Seed> seeds()
{
    const std::string key(64, 'c');
    const auto seed = [](std::string_view name, ConstBytes keyring) {
        return Seed().piece(bytes_of(name)).rest(keyring);
    };
    return {seed("main", bytes_of("# note\n" + key + " main\n" + key + " other\n")),
            seed("cl\xC3\xA9 2", bytes_of("\xEF\xBB\xBF" + key + "\tother \r\n\r\n")),
            seed("MAIN_1", record(292, {{288, 32}}, {{0, "other_1"}}) +
                               record(292, {{288, 16}}, {{0, "main_1"}})),
            seed("", pg_tde::serialize({9, {1, "main_1"}, {{7, {}}, {8, {}}}}))};
}

void examine(Input& input)
{
    const Buffer name = input.piece();
    const Buffer keyring = input.rest();
    examine_ours(keyring, text_of(name));
    if (const std::optional<pg_tde::CopiedEntries> kept = pg_tde::parse_copied_entries(keyring))
        require(pg_tde::serialize(*kept) == keyring, "kept keys are read whole");
    accepts([&] {
        const std::optional<Secret> key = pg_tde::find_in_keyring(keyring, text_of(name));
        require(!key || key->bytes().size() >= 16, "a key is long enough to unwrap with");
    });
}

} // namespace tde::fuzz
