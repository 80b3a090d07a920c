// The provider that has two shell commands wrap and unwrap a database's principal key.

#include "tdeoutput/core/io/process.hpp"
#include "tdeoutput/core/providers/key_exposure.hpp"
#include "tdeoutput/core/providers/wrapping_service.hpp"

namespace tde {
namespace {

TextSetting wrap_command{"tde_heap.wrap_command", "The shell command that encrypts a key.", ""};
TextSetting unwrap_command{"tde_heap.unwrap_command", "The shell command that decrypts a key.", ""};
constexpr std::array texts{&wrap_command, &unwrap_command};

class Commands final : public WrappingService {
public:
    explicit Commands(const CallLimits& limits) : limits_(limits) {}

private:
    std::string wrap(std::string_view name, const Secret& key) override
    {
        required(unwrap_command);
        const Secret output = run(wrap_command, name, key.bytes());
        if (shows_key(output.bytes(), key))
            throw Error(Cause::not_configured,
                        title_of(wrap_command, name) + " wrote the key without encrypting it.");
        return std::string(text_of(output.bytes()));
    }

    SourceKey unwrap(const KeyRecord& record) override
    {
        const std::string_view name = record.principal_name();
        Secret key = run(unwrap_command, name, bytes_of(record.locator()));
        if (key.bytes().size() != Gcm::key_size)
            throw Error(Cause::service_malformed, title_of(unwrap_command, name) + " wrote " +
                                                      std::to_string(key.bytes().size()) +
                                                      " bytes in place of the key's 32.");
        if (!has_wrapped(key, record))
            throw Error(Cause::key_wrong,
                        title_of(unwrap_command, name) + " wrote another key than was wrapped.");
        return {std::move(key)};
    }

    static std::string title_of(const TextSetting& command, std::string_view name)
    {
        return std::string(command.name) + " for key " + in_quotes(name);
    }

    [[nodiscard]] Secret run(const TextSetting& command, std::string_view name,
                             ConstBytes input) const
    {
        return run_shell_command({.title = title_of(command, name),
                                  .line = required(command),
                                  .variable = "TDE_HEAP_KEY_NAME=" + std::string(name),
                                  .input = input,
                                  .max_output_size = KeyRecord::max_locator_size},
                                 limits_);
    }

    CallLimits limits_;
};

std::unique_ptr<KeySource> connect_as_configured(const ServiceAccess& access)
{
    return std::make_unique<Commands>(access.limits);
}

} // namespace

extern constexpr ProviderKind command_provider{
    .type = ProviderType{4},
    .name = "command",
    .open =
        [](const ServiceAccess& access) {
            return provider_over(command_provider, connect_as_configured, access);
        },
    .texts = texts,
    .ports = {},
    .secret_file = [] { return ""; },
    .is_service = true,
    .keeps_keys = true};

} // namespace tde
