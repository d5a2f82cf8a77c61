description: Kernel ridge on frozen RoBERTa. Beats both papers in minutes on a CPU.
data: {funlines: true}
views: {feature: edit}
encoder: {name: roberta-base, frozen: true}
head: {kind: kernel}
