#include "tdeoutput/indexes/column.hpp"

namespace tde::indexes {
namespace {

static_assert(sizeof(Datum) == 8, "sealed indexes need a 64-bit server");

constexpr int16 varlena_length = -1;

const Probe* probe_in(Datum argument)
{
    return (argument & Probe::tag) != 0 ? reinterpret_cast<const Probe*>(argument & ~Probe::tag)
                                        : nullptr;
}

// nbtree keeps fn_expr when it copies a function, and never looks at it.
Datum compare_arguments(PG_FUNCTION_ARGS)
{
    auto* column = reinterpret_cast<Column*>(fcinfo->flinfo->fn_expr);
    PG_RETURN_INT32(column->compare(PG_GETARG_DATUM(0), PG_GETARG_DATUM(1)));
}

template <typename Test>
Datum test_arguments(PG_FUNCTION_ARGS)
{
    PG_RETURN_BOOL(Test()(DatumGetInt32(compare_arguments(fcinfo)), 0));
}

FmgrInfo function_of(Column* column, PGFunction address)
{
    FmgrInfo function{};
    function.fn_addr = address;
    function.fn_oid = F_PG_LSN_CMP; // any valid one, or the server would look the function up
    function.fn_nargs = 2;
    function.fn_strict = true;
    function.fn_stats = TRACK_FUNC_ALL;
    function.fn_mcxt = CurrentMemoryContext;
    function.fn_expr = reinterpret_cast<Node*>(column);
    return function;
}

// Null if it gains nothing. No setting has a say, so that a value has one sealed form.
varlena* compress(varlena* whole)
{
    const auto with = [&](char method) {
        return reinterpret_cast<varlena*>(toast_compress_datum(PointerGetDatum(whole), method));
    };
    varlena* compressed = with(TOAST_PGLZ_COMPRESSION);
#ifdef USE_LZ4
    if (varlena* rival = with(TOAST_LZ4_COMPRESSION)) {
        if (compressed == nullptr || VARSIZE(rival) < VARSIZE(compressed))
            std::swap(rival, compressed);
        if (rival != nullptr)
            pfree(rival);
    }
#endif
    return compressed;
}

} // namespace

Column::Column(Relation index, int number, IndexKeys& keys) : keys_(&keys), number_(number)
{
    const FormData_pg_attribute* attribute = TupleDescAttr(RelationGetDescr(index), number);
    length_ = attribute->attlen;
    is_by_value_ = attribute->attbyval;
    storage_ = get_typstorage(attribute->atttypid); // the column's own can be altered
    if (number >= IndexRelationGetNumberOfKeyAttributes(index))
        return;
    type_ = index->rd_opcintype[number];
    family_ = index->rd_opfamily[number];
    collation_ = index->rd_indcollation[number];
    order_ = index_getprocinfo(index, number + 1, BTORDER_PROC);
}

int16 Column::sealed_length() const
{
    return length_ > 0 && std::size_t(length_) <= pg::max_btree_entry_size
               ? static_cast<int16>(ValueCipher::sealed_size(length_))
               : varlena_length;
}

Bytes Column::sealed_bytes(Datum sealed) const
{
    char* start = DatumGetPointer(sealed);
    if (const int16 length = sealed_length(); length > 0)
        return bytes_at(start, length);
    if (VARATT_IS_EXTERNAL(start)) [[unlikely]]
        return {};
    return bytes_at(VARDATA_ANY(start), VARSIZE_ANY_EXHDR(start));
}

std::size_t Column::seal_bytes(ConstBytes plain, Bytes out)
{
    const std::size_t header = sealed_length() > 0 ? 0 : VARHDRSZ;
    const std::size_t size = header + ValueCipher::sealed_size(plain.size());
    if (size > out.size())
        return size;
    if (header > 0)
        SET_VARSIZE(out.data(), size);
    keys_->seal(number_, plain, &out[header]);
    return size;
}

// In the form that the server would store in an index, header and all.
std::size_t Column::seal_varlena(Datum value, Bytes out)
{
    varlena* whole = PG_DETOAST_DATUM_PACKED(value);
    const std::size_t data_size = VARSIZE_ANY_EXHDR(whole);
    const bool may_compress = storage_ == TYPSTORAGE_EXTENDED || storage_ == TYPSTORAGE_MAIN;
    std::size_t size = 0;
    if (storage_ != TYPSTORAGE_PLAIN && data_size + VARHDRSZ_SHORT <= VARATT_SHORT_MAX) {
        std::array<std::uint8_t, VARATT_SHORT_MAX> packed;
        SET_VARSIZE_SHORT(packed.data(), data_size + VARHDRSZ_SHORT);
        memcpy(&packed[VARHDRSZ_SHORT], VARDATA_ANY(whole), data_size);
        size = seal_bytes({packed.data(), data_size + VARHDRSZ_SHORT}, out);
    } else if (varlena* compressed = may_compress && VARSIZE_ANY(whole) > TOAST_INDEX_TARGET
                                         ? compress(whole)
                                         : nullptr) {
        size = seal_bytes(bytes_at(compressed, VARSIZE(compressed)), out);
        pfree(compressed);
    } else {
        size = seal_bytes(bytes_at(whole, VARSIZE_ANY(whole)), out);
    }
    if (PointerGetDatum(whole) != value)
        pfree(whole);
    return size;
}

std::size_t Column::seal(Datum value, Bytes out)
{
    if (is_by_value_)
        return seal_bytes(bytes_at(&value, length_), out);
    if (length_ == varlena_length)
        return seal_varlena(value, out);
    const char* start = DatumGetPointer(value);
    return seal_bytes(bytes_at(start, length_ > 0 ? length_ : strlen(start) + 1), out);
}

Datum Column::datum_at(const std::uint8_t* plain) const
{
    return fetch_att(plain, is_by_value_, length_);
}

Datum Column::open(Datum sealed, std::uint8_t* space)
{
    keys_->open(number_, sealed_bytes(sealed), space);
    return datum_at(space);
}

// The result is a copy, because a comparison function may use this index.
Datum Column::open_repeated(Datum sealed, std::uint8_t* space)
{
    const ConstBytes bytes = sealed_bytes(sealed);
    if (bytes.empty() || bytes.size() > last_.sealed.size())
        return open(sealed, space);
    if (bytes.size() == last_.size && memcmp(bytes.data(), last_.sealed.data(), last_.size) == 0) {
        store(space, last_.plain);
    } else {
        const std::size_t size = keys_->open(number_, bytes, space);
        memcpy(last_.plain.data(), space, size);
        memcpy(last_.sealed.data(), bytes.data(), bytes.size());
        last_.size = bytes.size();
    }
    return datum_at(space);
}

int Column::compare(Datum left, Datum right)
{
    const Probe* probe = probe_in(right);
    if (const Probe* left_probe = probe_in(left)) [[unlikely]] {
        if (probe != nullptr)
            return compare(*left_probe, *probe);
        int reversed = compare(right, left);
        INVERT_COMPARE_RESULT(reversed);
        return reversed;
    }
    ValueSpace left_space;
    const Datum stored = open(left, left_space.data());
    if (probe != nullptr)
        return DatumGetInt32(FunctionCall2Coll(probe->order, collation_, stored, probe->value));
    ValueSpace right_space;
    return DatumGetInt32(
        FunctionCall2Coll(order_, collation_, stored, open_repeated(right, right_space.data())));
}

int Column::compare(const Probe& left, const Probe& right) const
{
    FmgrInfo* known = left.type == right.type ? left.own_order : nullptr;
    if (left.type == type_)
        known = right.order;
    return DatumGetInt32(known != nullptr
                             ? FunctionCall2Coll(known, collation_, left.value, right.value)
                             : OidFunctionCall2Coll(find_order(left.type, right.type), collation_,
                                                    left.value, right.value));
}

Oid Column::find_order(Oid left_type, Oid right_type) const
{
    return get_opfamily_proc(family_, left_type, right_type, BTORDER_PROC);
}

FmgrInfo Column::order_function()
{
    return function_of(this, compare_arguments);
}

FmgrInfo Column::operator_function(StrategyNumber strategy)
{
    static constexpr std::array<PGFunction, BTMaxStrategyNumber> tests{
        test_arguments<std::less<>>, test_arguments<std::less_equal<>>,
        test_arguments<std::equal_to<>>, test_arguments<std::greater_equal<>>,
        test_arguments<std::greater<>>};
    if (strategy < BTLessStrategyNumber || strategy > BTMaxStrategyNumber)
        elog(ERROR, "a B-tree has no strategy %d", strategy);
    return function_of(this, tests[strategy - 1]);
}

} // namespace tde::indexes
