"""A small tokenizer, and models whose results can be worked out by hand."""

import numpy as np
from nets import Net, ints
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

SPECIAL = "[UNK] [PAD] [CLS] [SEP]"
WORDS = f'{SPECIAL} the a good bad film red boat sails at dawn cafe who what when ? . , " ; ##s'.split()


def tokenizer():
    built = Tokenizer(models.WordPiece({word: index for index, word in enumerate(WORDS)}, unk_token="[UNK]"))
    built.normalizer, built.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    built.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    built.add_special_tokens(WORDS[:4])
    built.save("tokenizer.json")
    return built


def text_net(length, batch="batch"):
    spec = (np.int64, [batch, length])
    return Net(input_ids=spec, attention_mask=spec, token_type_ids=spec)


def table(*columns):
    """One row for each word, from columns like {"good": 1}."""
    return np.array([[column.get(word, 0) for column in columns] for word in WORDS], np.float32)


def sentiment(length="length", batch="batch"):
    """Class 0 counts "bad", and class 1 counts "good"."""
    net = text_net(length, batch)
    net.ReduceSum(net.Gather(table({"bad": 1}, {"good": 1}), "input_ids"), ints(1), keepdims=0, out="logits")
    return net.model()


def reader(starts, ends, length="length"):
    """Each word has its own start and end logit."""
    net = text_net(length)
    for name, logits in [("end_logits", ends), ("start_logits", starts)]:
        net.Squeeze(net.Gather(table(logits), "input_ids"), ints(2), out=name)
    return net.model("end_logits", "start_logits")
