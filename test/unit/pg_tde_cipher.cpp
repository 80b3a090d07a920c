// The known answers were written by pg_tde 1.0.0-beta2 on PostgreSQL 17.

#include "tdeoutput/pg_tde/core/cipher.hpp"

#include "support.hpp"
#include "tdeoutput/pg_tde/core/key_files.hpp"

using namespace tde;
using namespace tde::test;
using pg_tde::Cipher;

namespace {

Column fixed(std::int16_t length, std::uint8_t alignment, bool may_be_null = false)
{
    return {length, alignment, may_be_null, {}};
}

// The data area of an old key whose only column, `key`, is the last.
Buffer open_old_key(Cipher& cipher, const std::vector<Column>& columns, const Buffer& key)
{
    Buffer image{static_cast<std::uint8_t>(columns.size()),
                 0,
                 1,
                 0,
                 24,
                 static_cast<std::uint8_t>(1U << (columns.size() - 1))};
    image.insert(image.end(), key.begin(), key.end());
    const RowImage row = required(RowImage::parse(image));
    pg_tde::decrypt_old_key(cipher, {7, 3}, row, columns);
    return copy_of(row.data());
}

} // namespace

TEST_CASE("a relation key is unwrapped")
{
    const Secret principal(hex("dfa59e95d4853a70c842127050059a9e"));
    const auto wrapped = load<pg_tde::WrappedKey>(hex("f7ca8c3a2748fa72bd1e3e3493f6df39").data());
    CHECK(copy_of(pg_tde::unwrap_key(principal, wrapped, 16384).bytes()) ==
          hex("ff6b0c88c10f262ee8ee13324bcb643e"));
}

TEST_CASE("a row's counter is little-endian and its position big-endian")
{
    Buffer row = hex("dbc9ded73db443a852e20b8cc117581c 6971");
    Cipher(hex("ff6b0c88c10f262ee8ee13324bcb643e")).apply_to_row({0, 1}, row);
    CHECK(row == hex("010000000d68656c6c6f0d776f726c64 0500"));

    row = hex("44b5ed640cad259de4589541ec61047e");
    Cipher(hex("8b6b08f786aacf02524f74337ae98f27")).apply_to_row({257, 1}, row);
    CHECK(row == hex("02010000a00600003235382d2d2d2d2d"));
}

TEST_CASE("a TOAST value is one stream across its chunks")
{
    const auto open = [](const char* key, std::uint32_t id, bool is_compressed, const char* first,
                         const char* second) {
        Buffer value = hex(first);
        const std::size_t head = value.size();
        value.resize(1996);
        std::ranges::copy(hex(second), std::back_inserter(value));
        Cipher(hex(key)).apply_to_value(id, is_compressed, value);
        value.erase(value.begin() + static_cast<std::ptrdiff_t>(head), value.begin() + 1996);
        return value;
    };
    CHECK(open("a72527377847f88826391e1f3436c497", 16711, false, "3dba2db0752d5807437be3218908d89e",
               "19f00cf1e8926ac8d79e697c0a2554ee") ==
          hex("66376362303762616531333964306136 63353261633337316433376466303937"));
    CHECK(open("31323c4cfe4edda365e6e6d0ca2973fa", 16753, true,
               "00460500 c8a55e20170e8e08bef2f724723dc11c", "12109f7376fa0ffb379adc875a1799e4") ==
          hex("00460500 00616139316261356100306261633964 ff1f80ff1f80ff1f80ff1f80ff1f80ff"));
}

TEST_CASE("any part of a row decrypts as it does within the whole")
{
    Random random;
    Cipher cipher(random.bytes(16));
    for (int round = 0; round < 300; ++round) {
        const Buffer original = random.bytes(1 + random.below(9000));
        const std::size_t start = random.below(original.size());
        Buffer whole = original;
        Buffer part = copy_of(ConstBytes(original).subspan(start));
        cipher.apply_to_row({70000, 300}, whole);
        cipher.apply_to_row({70000, 300}, part, start);
        REQUIRE(part == copy_of(ConstBytes(whole).subspan(start)));
    }
}

TEST_CASE("an old key is decrypted from where its columns were")
{
    const std::vector columns{fixed(1, 1), fixed(8, 8), fixed(2, 2), fixed(16, 1),
                              fixed(Column::varlena, 4, true)};
    Buffer image = hex("0500 0100 18 0c 4129 65777053dfe9385d7a4bdcdd57b92a59");
    const RowImage key = required(RowImage::parse(image));
    Cipher cipher(hex("9349c3896e5a2ce0e4932c656cced9bc"));
    pg_tde::decrypt_old_key(cipher, {0, 2}, key, columns);
    CHECK(copy_of(key.data()) == hex("0200 c81e728d9d4c2f636f067f89cc14862c"));
}

TEST_CASE("an old key is refused unless its place is certain")
{
    Cipher cipher(Random().bytes(16));
    const Buffer id = hex("2a000000");
    Buffer stored = id;
    cipher.apply_to_row({7, 3}, stored, 4);
    const auto cause = [&](const std::vector<Column>& columns, const Buffer& key) {
        return cause_of([&] { open_old_key(cipher, columns, key); });
    };

    CHECK(open_old_key(cipher, {fixed(4, 4), fixed(4, 4)}, stored) == id);
    CHECK(cause({fixed(4, 4, true), fixed(4, 4)}, stored) == Cause::old_key_undetermined);
    CHECK(cause({fixed(Column::varlena, 4), fixed(4, 4)}, stored) == Cause::old_key_undetermined);
    CHECK(cause({fixed(4, 4), fixed(8, 4)}, stored) == Cause::row_damaged);

    SECTION("alignment can make a nullable column irrelevant")
    {
        CHECK(open_old_key(cipher, {fixed(1, 1), fixed(2, 2, true), fixed(4, 4)}, stored) == id);
    }
    SECTION("a default that the old row may not store")
    {
        const Buffer fallback = hex("4d000000");
        const std::vector columns{fixed(4, 4), Column{4, 4, false, fallback}};
        CHECK(cause(columns, fallback) == Cause::old_key_undetermined);
        CHECK(open_old_key(cipher, columns, stored) == id);
    }
}
