// The WAL record of a logical message. pg/own_messages.cpp ties its layout to the server's.
#pragma once

#include "tdeoutput/core/base/flaw.hpp"

namespace tde {

struct LogicalMessage {
    // The prefix follows, with its NUL, and then the content.
    struct Header {
        std::uint32_t database;
        std::uint8_t is_transactional;
        std::size_t prefix_size;
        std::size_t content_size;
    };

    [[nodiscard]] Flaw read(ConstBytes record) noexcept;

    // Ours are addressed to no database, so no user can write one and no slot sends one.
    [[nodiscard]] bool is_ours(std::string_view own_prefix) const noexcept
    {
        return database == 0 && prefix == own_prefix;
    }

    std::uint32_t database = 0;
    std::string_view prefix;
    ConstBytes content;
};

} // namespace tde
