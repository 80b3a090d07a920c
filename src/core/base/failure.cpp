#include "tdeoutput/core/base/failure.hpp"

#include <new>

namespace tde {

bool Failure::set(Cause new_cause, std::string_view text) noexcept
{
    cause = new_cause;
    detail[text.copy(detail.data(), detail.size() - 1)] = '\0';
    return false;
}

void Failure::set_from_current_exception() noexcept
{
    try {
        throw;
    } catch (const Error& error) {
        set(error.cause(), error.what());
    } catch (const std::bad_alloc&) {
        set(Cause::out_of_memory, "An allocation failed.");
    } catch (const std::exception& error) {
        set(Cause::internal, error.what());
    } catch (...) {
        set(Cause::internal, "An unknown exception was thrown.");
    }
}

std::string in_quotes(std::string_view text)
{
    constexpr std::string_view digits = "0123456789abcdef";
    std::string result = "\"";
    for (const std::uint8_t byte : bytes_of(text)) {
        if (byte >= ' ' && byte <= '~') {
            result += static_cast<char>(byte);
        } else {
            result += "\\x";
            result += digits[byte >> 4];
            result += digits[byte & 0xF];
        }
    }
    return result + '"';
}

} // namespace tde
