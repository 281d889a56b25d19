// Deflates and inflates the file `text`, so many times, and prints a checksum and the best time.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <zlib.h>

// These are there only with LLVM's runtime.
__attribute__((weak)) int __xray_log_select_mode(const char *mode);
__attribute__((weak)) int __xray_log_init_mode(const char *mode, const char *options);
__attribute__((weak)) int __xray_patch(void);

enum { MOST = 1 << 20, PIECE = 64 };
static unsigned char text[MOST], packed[MOST], unpacked[MOST];

// In small pieces, as a server would.
static size_t pump(z_stream *stream, int (*step)(z_stream *, int), unsigned char *from, size_t len, unsigned char *to) {
    stream->next_in = from, stream->next_out = to, stream->avail_out = MOST;
    for (int status = Z_OK; status != Z_STREAM_END;) {
        size_t left = len - stream->total_in;
        stream->avail_in = left < PIECE ? left : PIECE;
        status = step(stream, left <= PIECE ? Z_FINISH : Z_NO_FLUSH);
        if (status < 0) exit(1);
    }
    return stream->total_out;
}

__attribute__((xray_never_instrument)) int main(int count, char **words) {
    size_t len = fread(text, 1, MOST, fopen("text", "rb"));
    if (count > 2) {
        __xray_log_select_mode("xray-fdr");
        __xray_log_init_mode("xray-fdr", words[2]);
        if (__xray_patch() != 1) return 2;
    }
    double best = 1e18;
    for (int round = 0; round < atoi(words[1]); round++) {
        struct timespec began, ended;
        clock_gettime(CLOCK_MONOTONIC, &began);
        z_stream in = {0}, out = {0};
        deflateInit(&in, 1), inflateInit(&out);
        size_t got = pump(&out, inflate, packed, pump(&in, deflate, text, len, packed), unpacked);
        deflateEnd(&in), inflateEnd(&out);
        clock_gettime(CLOCK_MONOTONIC, &ended);
        if (got != len || memcmp(text, unpacked, len)) return 3;
        double ns = (ended.tv_sec - began.tv_sec) * 1e9 + (ended.tv_nsec - began.tv_nsec);
        if (ns < best) best = ns;
    }
    printf("%lx %f\n", crc32(0, packed, MOST), best);
}
