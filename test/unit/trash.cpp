#include "tdeoutput/core/io/trash.hpp"

#include "support.hpp"

using namespace tde;
using namespace tde::test;
namespace fs = std::filesystem;

TEST_CASE("a file that the trash cannot take is overwritten where it is")
{
    const Folder folder;
    fs::create_directory(folder / "5");
    const bool is_blocked = GENERATE(false, true);
    if (is_blocked)
        folder.write("pgsql_tmp_tde_heap_trash", {});
    for (const char* segment : {"5/77", "5/77.1"})
        folder.write(segment, bytes_of("SECRET"));

    move_to_trash(folder / "5/77", 5);
    for (const char* segment : {"5/77", "5/77.1"})
        CHECK(text_of(read_file(folder / segment, 6).bytes()) ==
              std::string(is_blocked ? 6 : 0, '\0'));
    CHECK(files_in(folder / "pgsql_tmp_tde_heap_trash").size() == (is_blocked ? 0 : 2));
}
