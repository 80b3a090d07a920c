#pragma once

#include <cstdint>

namespace tde::decode::settings {

enum OnUndecodable : std::uint8_t { raise_error, skip_row };

inline int on_undecodable = raise_error;
inline bool batch_sends = true;
inline bool direct_encoding = true;
inline bool pack_spills = true;

inline char* decrypt_role = nullptr;
inline std::uint64_t decrypt_role_version = 0; // counts its changes
// Until the library is loaded, any user can overwrite the configured value with one that is then
// refused. What the administrator set is unknown after that.
inline bool decrypt_role_is_lost = false;

void define();

} // namespace tde::decode::settings
