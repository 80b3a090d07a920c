#include "tdeoutput/core/providers/used_names.hpp"

#include "tdeoutput/core/io/files.hpp"

#include <openssl/sha.h>
#include <unistd.h>

namespace tde {
namespace {

// A key's name may be too long for a file's, or have slashes.
std::string path_of(ProviderType provider, std::string_view name)
{
    std::array<std::uint8_t, SHA256_DIGEST_LENGTH> digest{};
    if (SHA256(bytes_of(name).data(), name.size(), digest.data()) == nullptr)
        throw Error(Cause::internal, "SHA-256 is not available.");
    return "tde_heap_key_names/" + std::to_string(static_cast<int>(provider)) + "_" +
           std::to_string(load<std::uint64_t>(digest.data()));
}

} // namespace

void note_used_name(ProviderType provider, std::string_view name)
{
    if (!is_used_name(provider, name))
        write_new_file(path_of(provider, name), {});
}

void forget_used_name(ProviderType provider, std::string_view name)
{
    ::unlink(path_of(provider, name).c_str());
}

bool is_used_name(ProviderType provider, std::string_view name)
{
    return ::access(path_of(provider, name).c_str(), F_OK) == 0;
}

} // namespace tde
