//! Which channels of a source's tracks are read, as the settings or the source's layout have it.

use anyhow::{Context, Result, ensure};

use super::pieces::Found;
use super::track::{MOST_CHANNELS, Track, Usage};
use crate::config;

#[derive(Clone)]
pub struct Channel {
    pub name: String,
    pub track: String,
    /// Among that track's channels.
    pub index: usize,
}

pub struct Selection {
    pub fields: Vec<Channel>,
    pub statics: Vec<Channel>,
    pub mask: Option<Channel>,
    /// The names of the tracks that are not read.
    pub unused: Vec<String>,
}

fn names(channels: &[Channel]) -> Vec<&str> {
    channels.iter().map(|channel| channel.name.as_str()).collect()
}

/// Each name is that of a channel, or of a track and so of all its channels.
fn find(key: &str, wanted: &[String], all: &[Channel]) -> Result<Vec<Channel>> {
    let mut found: Vec<Channel> = Vec::new();
    for name in wanted {
        let exact = all.iter().any(|channel| channel.name == *name);
        let mut matches =
            all.iter().filter(|channel| *name == *if exact { &channel.name } else { &channel.track }).peekable();
        matches.peek().with_context(|| format!("{key} names {name:?}, but the fields are {:?}", names(all)))?;
        for channel in matches {
            ensure!(!names(&found).contains(&channel.name.as_str()), "{key} names {:?} twice", channel.name);
            found.push(channel.clone());
        }
    }
    Ok(found)
}

impl Selection {
    pub fn new(pieces: &[Found], settings: &config::Data) -> Result<Self> {
        let mut tracks: Vec<&Track> = Vec::new();
        for track in pieces.iter().flat_map(|found| &found.piece.tracks) {
            if tracks.iter().all(|known| known.name != track.name) {
                tracks.push(track);
                ensure!(
                    track.channels.len().max(tracks.len()) <= MOST_CHANNELS,
                    "there are over {MOST_CHANNELS} channels; check data.axes"
                );
            }
        }
        let channels = |usages: &[Usage]| -> Vec<Channel> {
            let of_track = |track: &&Track| {
                let channel =
                    |(index, name): (usize, &String)| Channel { name: name.clone(), track: track.name.clone(), index };
                track.channels.iter().enumerate().map(channel).collect::<Vec<_>>()
            };
            tracks.iter().filter(|track| usages.contains(&track.usage)).flat_map(of_track).collect()
        };
        let (mut all, mut fields) = (channels(&[Usage::Field, Usage::Static, Usage::Spare]), channels(&[Usage::Field]));

        // A lone array's channels have only numbers, so as many new names as it has channels are theirs.
        let given = [&settings.fields, &settings.statics]
            .into_iter()
            .flatten()
            .flatten()
            .chain(&settings.mask)
            .collect::<Vec<_>>();
        let numbered = all.iter().enumerate().all(|(index, channel)| channel.name == format!("c{index}"));
        if numbered && given.len() == all.len() && !given.iter().any(|name| names(&all).contains(&name.as_str())) {
            all.iter_mut().zip(given).for_each(|(channel, name)| channel.name.clone_from(name));
            fields.clone_from(&all);
        }

        let described = pieces[0]
            .piece
            .description
            .as_ref()
            .map(|description| &description.statics)
            .filter(|names| !names.is_empty());
        let mut statics = match settings.statics.as_ref().or(described) {
            Some(wanted) => find("data.static", wanted, &all)?,
            None => channels(&[Usage::Static]),
        };
        let mask = find("data.mask", settings.mask.as_slice(), &all)?.into_iter().next();
        match &settings.fields {
            Some(wanted) => {
                fields = find("data.fields", wanted, &all)?;
                statics.retain(|channel| !names(&fields).contains(&channel.name.as_str()));
            }
            None => fields.retain(|field| statics.iter().chain(&mask).all(|other| other.name != field.name)),
        }
        ensure!(
            !fields.is_empty(),
            "nothing here changes in time; name at least one of {:?} in data.fields, or set data.axes",
            names(&all)
        );
        ensure!(
            fields.len() + statics.len() <= MOST_CHANNELS,
            "there are over {MOST_CHANNELS} channels; pick some with data.fields"
        );
        let is_read =
            |name: &&String| fields.iter().chain(&statics).chain(&mask).any(|channel| channel.track == **name);
        let unused = tracks.iter().map(|track| &track.name).filter(|name| !is_read(name)).cloned().collect();
        Ok(Self { fields, statics, mask, unused })
    }

    /// The tracks to read; and for the fields, the static fields and the mask, which of those each is in, and where.
    pub fn tracks(&self) -> (Vec<&str>, Vec<(usize, usize)>) {
        let (mut names, mut places) = (Vec::new(), Vec::new());
        for Channel { track, index, .. } in self.fields.iter().chain(&self.statics).chain(&self.mask) {
            let known = names.iter().position(|name| name == track);
            places.push((known.unwrap_or(names.len()), *index));
            names.extend(known.is_none().then_some(track.as_str()));
        }
        (names, places)
    }
}
