//! Datasets of images or clips, with their labels.

use super::{Opener, found};
use crate::data::clips::Clips;
use crate::data::dataset::Rows;
use crate::data::images::Images;
use crate::data::input::inputs_of;
use crate::data::labels::LABEL_COLUMNS;
use crate::data::media::Media;
use crate::data::named_files::FileIndex;
use crate::data::purpose::is_coco;
use crate::data::spoken::Spoken;
use crate::data::transcripts::{self, TRANSCRIPT_COLUMNS};
use crate::data::{Annotations, Companion, DataKind, Dataset, Labels, Purpose, is_encoder_states};
use crate::decode::{Decoder, Transcriber};
use crate::error::Result;
use crate::report::Unused;
use crate::source::File;
use std::sync::Arc;

/// Stands for the name of labels that have a file for each sample.
pub const SEVERAL_FILES: &str = "the label files";

impl Opener<'_> {
    fn media(&self, purpose: Purpose) -> Media {
        Media::new(self.all(purpose).map(|data| data.file.clone()).collect())
    }

    /// Labels in the files of this purpose. If the user did not name them, some must look right.
    fn in_several<T>(
        &self,
        purpose: Purpose,
        looks_right: impl Fn(&File) -> bool,
        read: impl Fn(&[&File]) -> Result<T>,
    ) -> Option<Companion<T>> {
        let (files, stated) = (
            Vec::from_iter(self.all(purpose).map(|data| &data.file)),
            self.all(purpose).any(|data| data.stated),
        );
        (stated || files.iter().any(|file| looks_right(file))).then(|| Companion {
            read: read(&files),
            stated,
            file: Some(SEVERAL_FILES.into()),
        })
    }

    fn annotations(&self, paths: &[&str]) -> Option<Companion<Annotations>> {
        if self
            .all(Purpose::Labels)
            .any(|data| !self.is_overruled(data) && is_coco(&data.file.head()))
        {
            return self.companion(Purpose::Labels, "the labels", |file| {
                Annotations::of_coco(file, paths)
            });
        }
        let index = FileIndex::new(paths);
        self.in_several(
            Purpose::Mask,
            |_| true,
            |masks| Annotations::of_masks(masks, paths, self.decoders.clone()),
        )
        .or_else(|| self.mask_array())
        .or_else(|| {
            self.in_several(
                Purpose::Text,
                |file| index.has_namesake(file),
                |texts| Annotations::of_yolo(texts, paths),
            )
        })
    }

    fn table_labels(&self, media: &Media, columns: &[&str]) -> Option<Companion<Labels>> {
        let among = (&media.paths()[..], columns);
        self.labels(Purpose::Labels, among, false)
            .or_else(|| self.labels(Purpose::Table, among, false))
    }

    fn of_readable(
        source: impl Rows + 'static,
        origin: DataKind,
        [count, total]: [usize; 2],
        (rows, skipped): (Vec<usize>, Vec<Unused>),
    ) -> Dataset {
        let mut dataset = Dataset::new(source, origin, rows, total, count < total);
        dataset.readable -= skipped.len();
        dataset.unused = skipped;
        dataset
    }

    pub(super) fn images(&self) -> Result<Dataset> {
        let images = Images::open(
            self.media(Purpose::Image),
            &self.inputs,
            self.options,
            self.decoders.clone(),
        )?;
        let (media, total) = (&images.media, images.media.files.len());
        let annotations = self.annotations(&media.paths());
        let labels = match annotations {
            Some(Companion { read: Ok(_), .. } | Companion { stated: true, .. }) => None,
            _ => self
                .table_labels(media, LABEL_COLUMNS)
                .or_else(|| media.folder_labels().map(|labels| found(Ok(labels)))),
        };
        let count = self.options.row_count(total)?;
        let readable = images.readable(count)?;
        let mut dataset = Opener::of_readable(images, DataKind::Images, [count, total], readable);
        (dataset.labels, dataset.annotations) = (labels.map(Arc::new), annotations.map(Arc::new));
        Ok(dataset)
    }

    fn clip_labels(&self, media: &Media) -> Option<Companion<Labels>> {
        let paths = media.paths();
        if self
            .all(Purpose::Labels)
            .any(|data| !self.is_overruled(data) && data.file.has_extension("txt"))
        {
            return self.companion(Purpose::Labels, "the labels", |file| {
                transcripts::of_texts(&[file], &paths)
            });
        }
        self.table_labels(media, &[TRANSCRIPT_COLUMNS, LABEL_COLUMNS].concat())
            .or_else(|| {
                self.in_several(
                    Purpose::Text,
                    |_| true,
                    |texts| transcripts::of_texts(texts, &paths),
                )
            })
            .or_else(|| media.folder_labels().map(|labels| found(Ok(labels))))
    }

    pub(super) fn clips(&self) -> Result<Dataset> {
        let (media, tokenizer) = (self.media(Purpose::Clip), self.tokenizer()?);
        let config = self
            .one(Purpose::Preprocessor, "the preprocessor's settings")?
            .map(|data| &data.file);
        let (labels, total) = (self.clip_labels(&media), media.files.len());
        let sizes = [self.options.row_count(total)?, total];
        let mut dataset = if self
            .inputs
            .iter()
            .any(|input| is_encoder_states(&input.name))
        {
            let encoder = self.other_half.first().ok_or_else(|| {
                missing!("{}: it is a decoder, so sound must go through its encoder first. Give that too, as with --encoder.", self.model.path)
            })?;
            let clips = Clips::open(
                media,
                &inputs_of(&encoder.graph, &Default::default())?,
                config,
                self.decoders.clone(),
            )?;
            let (readable, transcriber) = (
                clips.readable(sizes[0])?,
                Transcriber::new(tokenizer.as_deref(), self.model)?,
            );
            let spoken = Spoken::new(
                clips,
                encoder.clone(),
                Decoder::new(self.model.clone())?,
                transcriber,
            );
            Opener::of_readable(spoken, DataKind::Clips, sizes, readable)
        } else {
            let clips = Clips::open(media, &self.inputs, config, self.decoders.clone())?;
            let readable = clips.readable(sizes[0])?;
            Opener::of_readable(clips, DataKind::Clips, sizes, readable)
        };
        (dataset.labels, dataset.tokenizer) = (labels.map(Arc::new), tokenizer);
        Ok(dataset)
    }
}
