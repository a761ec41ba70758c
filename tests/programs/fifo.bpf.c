// A sched_ext scheduler that leaves all to the kernel's defaults: one queue for all CPUs.
struct sched_ext_ops {
    char name[128];
};

__attribute__((section(".struct_ops.link"))) struct sched_ext_ops fifo = {"fifo"};
__attribute__((section("license"))) char LICENSE[] = "GPL";
