//! The data that a run's models can be used on.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::TrainedRun;
use crate::config::{self, Config, OneOrEach};
use crate::data::{Clip, Context as DataContext, Dataset, Layout};
use crate::progress::Progress;

impl TrainedRun {
    /// All of `source`, or else the test split of the run's own data, with `parameters` in the place of its own.
    pub(super) fn data(
        &self,
        source: Option<&Path>,
        parameters: &[(String, f64)],
        progress: &dyn Progress,
    ) -> Result<(Dataset, Vec<Clip>)> {
        let trained = &self.record().data;
        let (mut data, clips) = match source {
            Some(source) => {
                let data = self.other_data(source, parameters)?;
                let clips = data.layout.clips();
                (data, clips)
            }
            None => (self.own_data(self.config.data.clone())?, trained.split.test.clone()),
        };
        data.set_origins(&trained.origins);
        let names = &trained.layout.parameters;
        for (name, _) in parameters {
            ensure!(names.contains(name), "--parameter names {name:?}, but the run's parameters are {names:?}");
        }
        let value = |name: &String, own: &[f64]| {
            let given = parameters.iter().rfind(|(known, _)| known == name).map(|&(_, value)| value);
            given.or_else(|| Some(own[data.layout.parameters.iter().position(|known| known == name)?])).with_context(|| {
                format!("the run depends on {name}, which {} lacks; name it in data.parameters, or give rollout --parameter {name}=VALUE", data.path.display())
            })
        };
        let values = data
            .parameters
            .iter()
            .map(|own| names.iter().map(|name| value(name, own)).collect())
            .collect::<Result<_>>()?;
        (data.parameters, data.layout.parameters) = (values, names.clone());
        let used = DataContext::new(&data, &clips, false).ranges;
        for (index, (name, used)) in names.iter().zip(used).enumerate() {
            if let Some(value) = used.into_iter().find(|&value| trained.context.is_novel(index, value)) {
                let [low, high] = trained.context.ranges[index];
                progress.note(&format!(
                    "{name} is {value:.3e}, outside the {low:.3e} to {high:.3e} that the run was trained on."
                ));
            }
        }
        Ok((data, clips))
    }

    /// The run's own data, where this call's settings may be those of another source.
    pub(super) fn training_data(&self) -> Result<Dataset> {
        let mut data =
            self.own_data(config::Data { path: self.config.data.path.clone(), ..self.record().config.data.clone() })?;
        data.set_origins(&self.record().data.origins);
        Ok(data)
    }

    fn own_data(&self, mut settings: config::Data) -> Result<Dataset> {
        let trained = &self.record().data;
        // A pattern never exists, so there its folder must.
        let is_there =
            trained.source.exists() || (!settings.path.exists() && trained.source.parent().is_some_and(Path::exists));
        if !self.moved && is_there {
            settings.path = trained.source.clone();
        }
        let advice =
            "if it has moved, add --set data.path=FILE; for other data, use --data with eval and --input with rollout";
        settings.boundary.get_or_insert(OneOrEach::Each(trained.layout.grid.boundary.clone()));
        let data = Dataset::open(&settings).with_context(|| format!("cannot read the run's data ({advice})"))?;
        let same = data.layout == trained.layout && data.fingerprint()? == trained.fingerprint;
        ensure!(same, "{} is not the data that this run was trained on; {advice}", settings.path.display());
        Ok(data)
    }

    /// The run's own settings fill in for what the source does not say about itself.
    fn settings_for(&self, source: &Path, given: &[(String, f64)]) -> config::Data {
        let (old, inherited) = (&self.record().data.layout, &self.config.data);
        let mut settings = config::Data { path: source.into(), ..inherited.clone() };
        if !self.is_set("data.boundary") {
            settings.boundary = None;
        }
        if !self.is_set("data.parameters") {
            // A file of values belongs to the run's own data.
            let is_own = |name: &&String| inherited.parameters.as_ref().is_none_or(|entries| entries.contains(name));
            let is_open = |name: &&String| given.iter().all(|(known, _)| known != *name);
            settings.parameters = Some(old.parameters.iter().filter(is_own).filter(is_open).cloned().collect());
        }
        // A first look, which asks nothing of it, shows whether it names its axes and whether latentpde wrote it.
        let plain = config::Data {
            path: source.into(),
            files: settings.files,
            parameters: Some(Vec::new()),
            ..Config::placeholder("").data
        };
        let glance = Dataset::open(&plain).ok();
        if let Some(glance) = &glance {
            // Axes that overruled the names in the run's own data do so here too.
            let names_count = old.dimensions.is_empty() || glance.description.is_some();
            settings.axes.take_if(|_| names_count && !self.is_set("data.axes"));
            if glance.layout.grid.cells() == old.grid.cells() && !self.is_set("data.space_stride") {
                settings.space_stride = plain.space_stride;
            }
        }
        if let Some(description) = glance.and_then(|glance| glance.description) {
            // Its fields are picked and masked already, and a rollout's frames are as far apart as the run's.
            settings.mask.take_if(|_| !self.is_set("data.mask"));
            if !self.is_set("data.fields") && settings.fields.is_some() {
                settings.fields = Some(old.fields.clone());
            }
            if description.is_made_by("rollout") && !self.is_set("data.time_stride") {
                settings.time_stride = 1;
            }
        }
        settings
    }

    fn other_data(&self, source: &Path, given: &[(String, f64)]) -> Result<Dataset> {
        let (old, settings) = (&self.record().data.layout, self.settings_for(source, given));
        let mut data = Dataset::open(&settings)?;
        if data.layout.fields != old.fields
            && old.fields.iter().all(|name| data.layout.fields.contains(name))
            && is_named(old)
        {
            data = Dataset::open(&config::Data { fields: Some(old.fields.clone()), ..settings })?;
        }
        data.order_axes(old);
        let (new, name) = (&data.layout, source.display());
        ensure!(
            new.grid.shape == old.grid.shape,
            "{name} has a {} grid, but the run was trained on {}; check data.axes, or resample it",
            new.grid,
            old.grid
        );
        let renamed = self.is_set("data.fields") || !is_named(old) || !is_named(new);
        ensure!(
            new.channels() == old.channels() && (renamed || new.fields == old.fields),
            "{name} has the fields {:?}, but the run was trained on {:?}; pick them with data.fields",
            new.fields,
            old.fields
        );
        ensure!(
            new.statics.len() == old.statics.len(),
            "{name} has the static fields {:?}, but the run was trained with {:?}; pick them with data.static",
            new.statics,
            old.statics
        );
        Ok(data)
    }
}

fn is_named(layout: &Layout) -> bool {
    !layout.fields.iter().all(|name| name.strip_prefix('c').is_some_and(|number| number.parse::<usize>().is_ok()))
}
