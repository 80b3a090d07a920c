#include "tdeoutput/core/io/network.hpp"

#include "tdeoutput/core/base/failure.hpp"

#include <algorithm>
#include <csignal>
#include <curl/curl.h>

namespace tde {
namespace {

template <typename T, auto release>
using Handle = std::unique_ptr<T, decltype([](T* handle) { release(handle); })>;

// libcurl resolves names in a thread. It inherits this mask, and so never runs the server's
// handlers.
class BlockedSignals {
public:
    BlockedSignals()
    {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &previous_);
    }
    BlockedSignals(const BlockedSignals&) = delete;
    BlockedSignals& operator=(const BlockedSignals&) = delete;
    BlockedSignals(BlockedSignals&&) = delete;
    BlockedSignals& operator=(BlockedSignals&&) = delete;
    ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

private:
    sigset_t previous_{};
};

struct ReplyBuffer {
    Secret content{max_reply_size};
    std::size_t size = 0;

    static std::size_t append(char* data, std::size_t /*one*/, std::size_t count, void* self)
    {
        auto& reply = *static_cast<ReplyBuffer*>(self);
        if (count > max_reply_size - reply.size)
            return 0;
        std::memcpy(reply.content.bytes().data() + reply.size, data, count);
        reply.size += count;
        return count;
    }
};

Cause cause_of(CURLcode code, std::string_view explanation)
{
    switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_SSL_CERTPROBLEM:
        return Cause::service_untrusted;
    case CURLE_UNSUPPORTED_PROTOCOL: // of the reply, or of a redirect
    case CURLE_WEIRD_SERVER_REPLY:
    case CURLE_TOO_MANY_REDIRECTS:
        return Cause::service_malformed;
    default:
        // A server rejects our certificate with a TLS alert, for which libcurl has no code.
        return explanation.find(" alert ") != std::string_view::npos ? Cause::service_untrusted
                                                                     : Cause::service_unavailable;
    }
}

} // namespace

class Transfer {
public:
    Transfer(const std::string& url, const TlsFiles& tls, const CallLimits& limits)
        : host_(host_of(url)), limits_(limits),
          deadline_(std::chrono::steady_clock::now() + limits.timeout), easy_(curl_easy_init()),
          multi_(curl_multi_init())
    {
        if (easy_ == nullptr || multi_ == nullptr)
            fail(CURLE_FAILED_INIT);
        set(CURLOPT_URL, url.c_str());
        set(CURLOPT_PROTOCOLS_STR, "http,https");
        set(CURLOPT_NOSIGNAL, 1L);
        set(CURLOPT_QUICK_EXIT, 1L); // or giving up would wait for the resolver's thread
        set(CURLOPT_ERRORBUFFER, explanation_.data());
        if (!tls.authority.empty()) {
            set(CURLOPT_CAINFO, tls.authority.c_str());
            set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
        }
        if (!tls.certificate.empty())
            set(CURLOPT_SSLCERT, tls.certificate.c_str());
        if (!tls.private_key.empty())
            set(CURLOPT_SSLKEY, tls.private_key.c_str());
        set(CURLOPT_KEYPASSWD, ""); // or OpenSSL would ask the terminal
    }
    Transfer(const Transfer&) = delete;
    Transfer& operator=(const Transfer&) = delete;
    Transfer(Transfer&&) = delete;
    Transfer& operator=(Transfer&&) = delete;
    ~Transfer()
    {
        curl_multi_remove_handle(multi_, easy_);
        curl_easy_cleanup(easy_);
        curl_multi_cleanup(multi_);
    }

    template <typename Value>
    void set(CURLoption option, Value value)
    {
        if (const CURLcode code = curl_easy_setopt(easy_, option, value); code != CURLE_OK)
            fail(code);
    }

    void run()
    {
        curl_multi_add_handle(multi_, easy_);
        for (;;) {
            int count = 0;
            {
                const BlockedSignals blocked;
                curl_multi_perform(multi_, &count);
            }
            if (const CURLMsg* done = curl_multi_info_read(multi_, &count)) {
                if (done->data.result != CURLE_OK)
                    fail(done->data.result);
                return;
            }
            wait(nullptr);
        }
    }

    // Repeats a non-blocking send or receive until it has moved all of `bytes`.
    template <typename Byte, typename Step>
    void move(std::span<Byte> bytes, short event, const Step& step)
    {
        curl_waitfd socket{CURL_SOCKET_BAD, event, 0};
        curl_easy_getinfo(easy_, CURLINFO_ACTIVESOCKET, &socket.fd);
        while (!bytes.empty()) {
            std::size_t count = 0;
            const CURLcode code = step(easy_, bytes.data(), bytes.size(), &count);
            if (code == CURLE_AGAIN)
                wait(&socket);
            else if (code != CURLE_OK || count == 0)
                fail(code != CURLE_OK ? code : CURLE_GOT_NOTHING);
            bytes = bytes.subspan(count);
        }
    }

    [[nodiscard]] long status() const
    {
        long code = 0;
        curl_easy_getinfo(easy_, CURLINFO_RESPONSE_CODE, &code);
        return code;
    }

private:
    void wait(curl_waitfd* socket)
    {
        constexpr int slice_ms = 50;
        if (limits_.is_cancelled())
            throw Error(Cause::cancelled, "The call to " + host_ + " was cancelled.");
        if (std::chrono::steady_clock::now() >= deadline_)
            throw Error(Cause::service_unavailable, host_ + " did not answer within " +
                                                        std::to_string(limits_.timeout.count()) +
                                                        " ms.");
        limits_.begin_wait();
        curl_multi_poll(multi_, socket, socket != nullptr ? 1 : 0, slice_ms, nullptr);
        limits_.end_wait();
    }

    [[noreturn]] void fail(CURLcode code) const
    {
        if (code == CURLE_WRITE_ERROR)
            throw Error(Cause::service_malformed, "The reply of " + host_ +
                                                      " is over the limit of " +
                                                      std::to_string(max_reply_size) + " bytes.");
        const std::string_view explanation =
            explanation_[0] != '\0' ? explanation_.data() : curl_easy_strerror(code);
        throw Error(cause_of(code, explanation),
                    "The call to " + host_ + " failed: " + in_quotes(explanation) + ".");
    }

    std::string host_;
    CallLimits limits_;
    std::chrono::steady_clock::time_point deadline_;
    std::array<char, CURL_ERROR_SIZE> explanation_{};
    CURL* easy_;
    CURLM* multi_;
};

HttpReply send_http(const HttpRequest& request, const CallLimits& limits)
{
    Handle<curl_slist, curl_slist_free_all> headers;
    for (const std::string& header : request.headers) {
        curl_slist* longer = curl_slist_append(headers.get(), header.c_str());
        if (longer == nullptr)
            throw std::bad_alloc();
        std::ignore = headers.release();
        headers.reset(longer);
    }

    ReplyBuffer reply;
    Transfer transfer(request.url, request.tls, limits);
    transfer.set(CURLOPT_HTTPHEADER, headers.get());
    transfer.set(CURLOPT_WRITEFUNCTION, ReplyBuffer::append);
    transfer.set(CURLOPT_WRITEDATA, &reply);
    const bool lacks_tls = curl_strnequal(request.url.c_str(), "http:", strlen("http:")) != 0;
    if (lacks_tls)
        transfer.set(CURLOPT_PROXY, ""); // it would see the token and the keys
    // A standby Vault redirects to the active one. A token never goes from TLS to none.
    transfer.set(CURLOPT_FOLLOWLOCATION, 1L);
    transfer.set(CURLOPT_MAXREDIRS, 3L);
    transfer.set(CURLOPT_REDIR_PROTOCOLS_STR, lacks_tls ? "http,https" : "https");
    if (!request.body.empty()) {
        transfer.set(CURLOPT_POSTFIELDSIZE, static_cast<long>(request.body.size()));
        transfer.set(CURLOPT_POSTFIELDS, request.body.data());
    }
    if (request.is_delete)
        transfer.set(CURLOPT_CUSTOMREQUEST, "DELETE");
    transfer.run();
    reply.content.shrink_to(reply.size);
    return {transfer.status(), std::move(reply.content)};
}

std::string escape_for_url(std::string_view text)
{
    const Handle<char, curl_free> escaped(
        curl_easy_escape(nullptr, std::string(text).c_str(), static_cast<int>(text.size())));
    if (!escaped)
        throw std::bad_alloc();
    return escaped.get();
}

std::string host_of(const std::string& url)
{
    const Handle<CURLU, curl_url_cleanup> parsed(curl_url());
    const auto part = [&](CURLUPart which) {
        char* text = nullptr;
        curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
        const Handle<char, curl_free> owner(text);
        return std::string(text != nullptr ? text : "");
    };
    const CURLUcode code = curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0);
    const bool is_http = curl_strnequal(url.c_str(), "https://", strlen("https://")) != 0 ||
                         curl_strnequal(url.c_str(), "http://", strlen("http://")) != 0;
    if (code != CURLUE_OK || !is_http)
        throw Error(
            Cause::not_configured,
            std::string("The address of a key service is not valid: ") +
                (is_http ? curl_url_strerror(code) : "a URL must start with https:// or http://") +
                ".");
    return in_quotes(part(CURLUPART_HOST) + ":" + part(CURLUPART_PORT));
}

TlsConnection::TlsConnection(const std::string& host, const std::string& port, const TlsFiles& tls,
                             const CallLimits& limits)
{
    if (port.empty() || port.find_first_not_of("0123456789") != std::string::npos ||
        host.find_first_of("/@?#") != std::string::npos || std::ranges::count(host, ':') == 1)
        throw Error(Cause::not_configured,
                    "A KMIP server's address is a host name and a port number, each in its own "
                    "setting.");
    const bool is_bare_ipv6 = host.find(':') != std::string::npos && !host.starts_with('[');
    transfer_ = std::make_unique<Transfer>(
        "https://" + (is_bare_ipv6 ? "[" + host + "]" : host) + ":" + port, tls, limits);
    transfer_->set(CURLOPT_CONNECT_ONLY, 1L);
    transfer_->set(CURLOPT_SSL_ENABLE_ALPN, 0L);
    transfer_->set(CURLOPT_PROXY, ""); // this is not HTTP
    transfer_->run();
}

TlsConnection::~TlsConnection() = default;

void TlsConnection::send(ConstBytes bytes)
{
    transfer_->move(bytes, CURL_WAIT_POLLOUT, curl_easy_send);
}

void TlsConnection::receive(Bytes bytes)
{
    transfer_->move(bytes, CURL_WAIT_POLLIN, curl_easy_recv);
}

} // namespace tde
