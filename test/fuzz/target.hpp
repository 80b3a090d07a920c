// What a fuzz target defines, and what the targets share. No target opens a file or a connection.
#pragma once

#include "tdeoutput/core/base/failure.hpp"

#include <algorithm>
#include <vector>

namespace tde::fuzz {

using Buffer = std::vector<std::uint8_t>;

inline Buffer copy_of(ConstBytes bytes)
{
    return {bytes.begin(), bytes.end()};
}

// Takes an input apart. Past its end, numbers are zero and pieces are empty. Each piece has an
// allocation of its own, so that ASan sees a read beyond it.
class Input {
public:
    explicit Input(ConstBytes bytes) : rest_(bytes) {}

    [[nodiscard]] bool is_used_up() const { return rest_.empty(); }
    std::uint8_t byte() { return rest_.empty() ? 0 : take(1)[0]; }
    std::uint16_t number()
    {
        const std::uint8_t low = byte();
        return low | byte() << 8;
    }
    Buffer piece() { return copy_of(take(number())); }
    Buffer rest() { return copy_of(take(rest_.size())); }

private:
    ConstBytes take(std::size_t size)
    {
        const ConstBytes taken = rest_.first(std::min(size, rest_.size()));
        rest_ = rest_.subspan(taken.size());
        return taken;
    }

    ConstBytes rest_;
};

// Puts together what Input takes apart.
struct Seed {
    Seed& byte(std::uint8_t value) { return rest({&value, 1}); }
    Seed& number(std::uint16_t value) { return rest(bytes_at(&value, sizeof value)); }
    Seed& piece(ConstBytes content) { return number(content.size()).rest(content); }
    Seed& rest(ConstBytes content)
    {
        bytes.insert(bytes.end(), content.begin(), content.end());
        return *this;
    }

    Buffer bytes;
};

// Each target defines these two.
std::vector<Seed> seeds();
void examine(Input& input);

void require(bool holds, const char* claim);

// A message goes to logs and to clients in any encoding, so it is one line of ASCII.
void require_proper(const Error& error);

// False if `body` throws our own Error. Any other exception ends the run, as a finding.
template <typename Body>
bool accepts(const Body& body)
{
    try {
        body();
        return true;
    } catch (const Error& error) {
        require_proper(error);
        return false;
    }
}

} // namespace tde::fuzz
