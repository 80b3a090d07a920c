#include "tdeoutput/pg_tde/core/copy_format.hpp"

#include "support.hpp"

using namespace tde;
using namespace tde::test;

TEST_CASE("copies of pg_tde's keys keep the layout of version 1")
{
    const Buffer file = hex("01000000"
                            "07000000"
                            "0807060504030201"
                            "06000000"
                            "01000000"
                            "6d61696e5f31"
                            "10400000"
                            "000102030405060708090a0b0c0d0e0f");

    const pg_tde::CopiedEntries kept = required(pg_tde::parse_copied_entries(file));
    CHECK(kept.lsn == 0x0102030405060708);
    CHECK(kept.principal == pg_tde::PrincipalName{7, "main_1"});
    REQUIRE(kept.entries.size() == 1);
    CHECK(kept.entries[0].file == 16400);
    CHECK(copy_of(kept.entries[0].wrapped) == hex("000102030405060708090a0b0c0d0e0f"));
    CHECK(pg_tde::serialize(kept) == file);

    for (std::size_t size = 0; size < file.size(); ++size)
        REQUIRE_FALSE(pg_tde::parse_copied_entries(ConstBytes(file).first(size)));
}
