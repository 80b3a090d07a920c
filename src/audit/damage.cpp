#include "tdeoutput/audit/damage.hpp"

#include "tdeoutput/keys/history.hpp"

extern "C" {
#include "utils/resowner.h"
}

namespace tde::audit {
namespace {

using Kind = Damage::Kind;

const char* name_of(Kind kind)
{
    constexpr std::array names{"page", "row", "TOAST chunk", "TOAST value", "index entry", "index"};
    return names[static_cast<std::size_t>(kind)];
}

const char* remedy_for(Relation object, Kind kind)
{
    if (object->rd_rel->relkind == RELKIND_INDEX)
        return psprintf("Run REINDEX INDEX %s.",
                        quote_qualified_identifier(get_namespace_name(RelationGetNamespace(object)),
                                                   RelationGetRelationName(object)));
    if (kind == Kind::page)
        return "Restore the table from a backup or a standby.";
    return kind == Kind::row
               ? "Restore the row from a backup or a standby. tde_heap.discard_damaged_row() "
                 "deletes "
                 "one that fails authentication."
               : "Restore the value from a backup or a standby, with an UPDATE of its row.";
}

bool may_come_from_damage(int sqlstate)
{
    return sqlstate == ERRCODE_DATA_CORRUPTED || sqlstate == ERRCODE_INDEX_CORRUPTED ||
           sqlstate == ERRCODE_IO_ERROR || sqlstate == ERRCODE_UNDEFINED_FILE ||
           sqlstate == ERRCODE_INTERNAL_ERROR;
}

std::optional<Datum> only_if(bool is_known, Datum value)
{
    return is_known ? std::optional(value) : std::nullopt;
}

} // namespace

void Report::add(Relation object, const Damage& damage)
{
    ++damage_count_;
    result_->add(
        {ObjectIdGetDatum(RelationGetRelid(table_)), ObjectIdGetDatum(RelationGetRelid(object)),
         CStringGetTextDatum(name_of(damage.kind)),
         only_if(damage.block != InvalidBlockNumber, Int64GetDatum(damage.block)),
         only_if(damage.item != InvalidOffsetNumber, Int32GetDatum(damage.item)),
         only_if(ItemPointerIsValid(&damage.row), PointerGetDatum(&damage.row)),
         CStringGetTextDatum(damage.detail), CStringGetTextDatum(remedy_for(object, damage.kind))});
}

void Report::add_missing_key(std::optional<KeyId> key, const Failure& failure)
{
    CHECK_FOR_INTERRUPTS(); // the failure may be a cancelled call
    if (key ? lacks(*key) : lacks_any_key())
        return;
    MemoryContext previous = MemoryContextSwitchTo(memory_);
    auto* id = pg::allocate<KeyId>();
    *id = key.value_or(KeyRecord::principal_id);
    missing_keys_ = lappend(missing_keys_, id);
    MemoryContextSwitchTo(previous);

    const Datum table = ObjectIdGetDatum(RelationGetRelid(table_));
    result_->add({table, table, CStringGetTextDatum("key"), std::nullopt, std::nullopt,
                  std::nullopt,
                  CStringGetTextDatum(
                      psprintf("Nothing under %s could be checked. %s",
                               key ? psprintf("key %s", keys::key_id_as_text(*key)) : "its key",
                               failure.detail.data())),
                  CStringGetTextDatum(pg::usual_remedy(failure.cause))});
}

bool Report::lacks(KeyId key) const
{
    for (int i = 0; i < list_length(missing_keys_); ++i)
        if (*static_cast<const KeyId*>(list_nth(missing_keys_, i)) == key)
            return true;
    return false;
}

const ErrorData* catch_damage(void (*body)(const void*), const void* argument, int tolerated)
{
    MemoryContext memory = CurrentMemoryContext;
    ResourceOwner owner = CurrentResourceOwner;
    ErrorData* volatile error = nullptr;
    BeginInternalSubTransaction(nullptr);
    MemoryContextSwitchTo(memory);
    PG_TRY();
    {
        body(argument);
        ReleaseCurrentSubTransaction();
    }
    PG_CATCH();
    {
        MemoryContextSwitchTo(memory);
        error = CopyErrorData();
        FlushErrorState();
        RollbackAndReleaseCurrentSubTransaction();
    }
    PG_END_TRY();
    MemoryContextSwitchTo(memory);
    CurrentResourceOwner = owner;
    if (error != nullptr && error->sqlerrcode != tolerated &&
        !may_come_from_damage(error->sqlerrcode))
        ReThrowError(error);
    return error;
}

const char* describe(const ErrorData& error)
{
    char* text = psprintf("%s.%s%s", error.message, error.detail != nullptr ? " " : "",
                          error.detail != nullptr ? error.detail : "");
    text[0] = static_cast<char>(pg_ascii_toupper(text[0]));
    return text;
}

} // namespace tde::audit
