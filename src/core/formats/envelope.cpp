#include "tdeoutput/core/formats/envelope.hpp"

#include <pthread.h>

namespace tde {
namespace {

// One source for the process. A forked child must not continue its parent's count.
NonceSource& process_nonces()
{
    static NonceSource nonces;
    [[maybe_unused]] static const int registered =
        pthread_atfork(nullptr, nullptr, [] { nonces = NonceSource{}; });
    return nonces;
}

} // namespace

void Envelope::seal(Gcm& cipher, KeyId key_id, ConstBytes context, ConstBytes plain,
                    std::uint8_t* out)
{
    const Gcm::Nonce nonce = process_nonces().next();
    out[0] = format;
    store(out + 1, key_id);
    store(out + 1 + sizeof key_id, nonce);
    cipher.seal(nonce, context, plain, out + header_size);
}

} // namespace tde
