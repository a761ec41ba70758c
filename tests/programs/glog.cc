// glog DIRECTORY: logs about 10 MB through the real library, which drops its pages as it goes.
#include <glog/logging.h>
#include <string>

int main(int, char **argv) {
    FLAGS_log_dir = argv[1];
    FLAGS_logbuflevel = -1; // flush every line, which is when it considers dropping
    google::InitGoogleLogging(argv[0]);
    for (int line = 0; line < 5000; line++)
        LOG(INFO) << std::string(2000, 'x');
}
