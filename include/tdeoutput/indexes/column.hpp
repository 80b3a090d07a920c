// One column of a sealed index: how its values are sealed, opened and compared.
#pragma once

#include "tdeoutput/indexes/index_keys.hpp"
#include "tdeoutput/pg/btree.hpp"

namespace tde::indexes {

// A value that a scan looks for. It is never sealed, and may have another type than the column.
struct Probe {
    Datum value;
    Oid type;
    FmgrInfo* order;     // of a value of the column against this
    FmgrInfo* own_order; // of two of its type; may be null

    // nbtree passes these and sealed values to the same functions. No address has the top bit set.
    static constexpr Datum tag = Datum{1} << 63;
    [[nodiscard]] Datum as_argument() const { return PointerGetDatum(this) | tag; }
};

// Room for an opened value.
struct alignas(MAXIMUM_ALIGNOF) ValueSpace : std::array<std::uint8_t, pg::max_btree_entry_size> {};

class Column {
public:
    Column(Relation index, int number, IndexKeys& keys);

    // As the type's attlen, for its sealed values.
    [[nodiscard]] int16 sealed_length() const;
    [[nodiscard]] Bytes sealed_bytes(Datum sealed) const;

    // The sealed value's size as a datum. It is written only if it fits.
    std::size_t seal(Datum value, Bytes out);
    Datum open(Datum sealed, std::uint8_t* space);

    // Each argument is a sealed value or a probe.
    int compare(Datum left, Datum right);
    [[nodiscard]] int compare(const Probe& left, const Probe& right) const;

    // For nbtree: compare(), or the operator that has this strategy.
    [[nodiscard]] FmgrInfo order_function();
    [[nodiscard]] FmgrInfo operator_function(StrategyNumber strategy);

    // These three are for key columns.
    [[nodiscard]] Oid type() const { return type_; }
    [[nodiscard]] FmgrInfo* order() const { return order_; }
    // InvalidOid if the operator family lacks it.
    [[nodiscard]] Oid find_order(Oid left_type, Oid right_type) const;

private:
    // An insertion compares one value with many.
    struct LastOpened {
        alignas(MAXIMUM_ALIGNOF) std::array<std::uint8_t, 96> plain;
        std::array<std::uint8_t, 96> sealed;
        std::size_t size;
    };

    std::size_t seal_bytes(ConstBytes plain, Bytes out);
    std::size_t seal_varlena(Datum value, Bytes out);
    [[nodiscard]] Datum datum_at(const std::uint8_t* plain) const;
    Datum open_repeated(Datum sealed, std::uint8_t* space);

    IndexKeys* keys_;
    int number_;
    int16 length_;
    bool is_by_value_;
    char storage_;
    Oid type_ = InvalidOid;
    Oid family_ = InvalidOid;
    Oid collation_ = InvalidOid;
    FmgrInfo* order_ = nullptr;
    LastOpened last_{};
};

} // namespace tde::indexes
