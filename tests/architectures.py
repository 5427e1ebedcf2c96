"""Small networks of the kinds that users bring."""

import torch
from torch import nn
from torch.utils.data import DataLoader


def tiny_bert(kind="BertModel", **options):
    import transformers

    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    return getattr(transformers, kind)(transformers.BertConfig(vocab_size=30, **sizes, **options))


def sentences(rows=48):
    """Sentences of 3 to 9 tokens, whose class is given by the tokens that they use."""
    labels = torch.arange(rows) % 3
    return [(torch.randint(1 + 9 * label, 10 + 9 * label, (3 + row % 7,)), label) for row, label in enumerate(labels)]


def padded(examples, length=0):
    ids = nn.utils.rnn.pad_sequence([tokens for tokens, _ in examples], batch_first=True)
    ids = nn.functional.pad(ids, (0, max(0, length - ids.shape[1])))
    return {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": torch.stack([y for _, y in examples])}


def text_loader(examples, batch_size=5, **options):
    return DataLoader(examples, batch_size, collate_fn=padded, **options)


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.numbers, self.kinds = nn.Linear(3, 6), nn.Embedding(4, 6)

    def forward(self, numbers, kinds):
        return self.numbers(numbers) + self.kinds(kinds)


class UNet(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(1, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU())
        self.down = nn.Sequential(nn.Conv2d(width, width, 3, 2, 1), nn.ReLU())
        self.up, self.last = nn.ConvTranspose2d(width, width, 2, 2), nn.Conv2d(2 * width, width, 1)

    def forward(self, images):
        skip = self.first(images)
        return self.last(torch.cat([skip, self.up(self.down(skip))], 1))


class RowTransformer(nn.Module):
    """Reads an 8 by 8 image as a sequence of its rows."""

    def __init__(self, width=32, dropout=0.1):
        super().__init__()
        self.embed, self.position = nn.Linear(8, width), nn.Parameter(0.02 * torch.randn(8, width))
        self.block = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout, batch_first=True)

    def forward(self, x):
        return self.block(self.embed(x.view(-1, 8, 8)) + self.position).mean(1)


class RowGRU(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(8, 32, batch_first=True)

    def forward(self, x):
        return self.cell(x.view(-1, 8, 8))[1][0]


def small_mlp():
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU())


def small_cnn():
    convolutions = nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU()
    return nn.Sequential(nn.Unflatten(1, (1, 8, 8)), *convolutions, nn.Flatten())
