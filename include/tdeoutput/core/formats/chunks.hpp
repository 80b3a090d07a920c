// Joins the chunks of TOAST values, and opens tde_heap's sealed ones.
#pragma once

#include "tdeoutput/core/base/flaw.hpp"
#include "tdeoutput/core/formats/envelope.hpp"

#include <algorithm>

namespace tde {

struct ChunkHeader {
    enum Kind : std::uint32_t {
        of_new_row,
        of_old_row, // tde_heap logs these, because its old images keep their pointers
        withdraw_all,
    };

    // From the start of a private message, which may come back from a spill file.
    [[nodiscard]] Flaw read(ConstBytes message) noexcept
    {
        if (message.size() < sizeof *this) [[unlikely]]
            return "It is shorter than its header.";
        *this = load<ChunkHeader>(message.data());
        return kind > withdraw_all ? "It is of no known kind." : nullptr;
    }

    Kind kind;
    std::uint32_t tablespace;
    std::uint32_t file_number;
    std::uint32_t value_id;
    std::int32_t number;
};

// Values in the order of their arrival. `Memory` has `allocate(size)`, `resize(block, size)` and
// `free_all()`, and names the `Datum` that a value is to become. Nothing here has a destructor, so
// those functions may longjmp.
template <typename Memory>
class JoinedValues {
public:
    struct Value {
        static constexpr std::size_t header_size = 4;

        ChunkHeader last_chunk;
        std::uint64_t lsn;
        Memory::Datum* datum; // its header is not set
        std::size_t size;     // of the chunks so far
        std::size_t capacity;
        bool is_open; // decrypted already

        [[nodiscard]] Bytes stored() const
        {
            return bytes_at(datum, header_size + size).subspan(header_size);
        }
    };

    // False unless the chunk starts a value or continues the last one.
    [[nodiscard]] bool add(const ChunkHeader& chunk, std::uint64_t lsn, ConstBytes content)
    {
        if (chunk.number == 0)
            start_value(chunk, lsn, std::max(2 * content.size(), count_ == 0 ? usual_size_ : 0));
        else if (count_ == 0 || values_[count_ - 1].last_chunk.value_id != chunk.value_id ||
                 values_[count_ - 1].last_chunk.number != std::int64_t{chunk.number} - 1)
            return false;

        Value& value = values_[count_ - 1];
        const std::size_t start = value.size;
        if (const std::size_t size = start + content.size(); size > value.capacity) {
            value.datum = static_cast<Memory::Datum*>(
                memory.resize(value.datum, Value::header_size + 2 * size));
            value.capacity = 2 * size;
        }
        value.size += content.size();
        // GCC 12 would make a loop over the bytes of std::ranges::copy.
        std::copy_n(content.data(), content.size(), value.stored().data() + start);
        value.last_chunk = chunk;
        return true;
    }

    Value* find(ChunkHeader::Kind kind, std::uint32_t value_id)
    {
        // Alternates around the guess, since one row's values are not logged in column order.
        for (std::size_t step = 0; step < count_; ++step) {
            const std::size_t distance = step % 2 == 0 ? step / 2 : count_ - (step + 1) / 2;
            const std::size_t index = (next_guess_ + distance) % count_;
            if (values_[index].last_chunk.value_id == value_id &&
                values_[index].last_chunk.kind == kind) {
                next_guess_ = index + 1;
                return &values_[index];
            }
        }
        return nullptr;
    }

    [[nodiscard]] bool is_empty() const { return count_ == 0; }

    void clear()
    {
        if (values_ == nullptr)
            return;
        usual_size_ = count_ > 0 ? std::min(values_[0].capacity, max_usual_size) : 0;
        memory.free_all();
        values_ = nullptr;
        count_ = 0;
        next_guess_ = 0;
    }

    static constexpr std::size_t max_usual_size = std::size_t{1} << 20;
    Memory memory{};

private:
    void start_value(const ChunkHeader& chunk, std::uint64_t lsn, std::size_t capacity)
    {
        if (values_ == nullptr) {
            capacity_ = 16;
            values_ = static_cast<Value*>(memory.allocate(capacity_ * sizeof(Value)));
        } else if (count_ == capacity_) {
            values_ = static_cast<Value*>(memory.resize(values_, 2 * capacity_ * sizeof(Value)));
            capacity_ *= 2;
        }
        auto* datum = static_cast<Memory::Datum*>(memory.allocate(Value::header_size + capacity));
        values_[count_++] = {chunk, lsn, datum, 0, capacity, false};
    }

    Value* values_ = nullptr;
    std::size_t count_ = 0;
    std::size_t capacity_ = 0;
    std::size_t next_guess_ = 0; // rows ask for their values in about the order of arrival
    std::size_t usual_size_ = 0; // of a row's first value, to spare it the growing
};

// `stored` is envelopes of `chunk_size` bytes, of which the last may be shorter. This moves their
// plaintext to its start, and returns the size of that. Nothing once `open(context, sealed, out)`
// returns false, as it must for what is no envelope.
template <typename Open>
std::optional<std::size_t> open_chunks(Bytes stored, std::size_t chunk_size, std::uint32_t value_id,
                                       const Open& open)
{
    std::size_t size = 0;
    for (std::size_t at = 0, number = 0; at < stored.size(); at += chunk_size, ++number) {
        const Bytes sealed = stored.subspan(at, std::min(chunk_size, stored.size() - at));
        std::uint8_t* plain = sealed.data() + std::min(Envelope::header_size, sealed.size());
        if (!open(Envelope::chunk_context(value_id, number), sealed, plain))
            return std::nullopt;
        std::memmove(&stored[size], plain, sealed.size() - Envelope::overhead);
        size += sealed.size() - Envelope::overhead;
    }
    return size;
}

} // namespace tde
